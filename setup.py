"""Adds what pyproject.toml cannot declare: the configs, mim's scripts, and the start-up hook for ``mmcv._ext``."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

FINDER = "_shufflenet_mmcv_finder"


class BuildWithConfigsAndHook(build_py):
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            site = Path(self.get_finalized_command("install").install_lib)
        else:
            site = Path(self.build_lib)
            shutil.copytree("configs", site / "shufflenet_backbone" / "shipped_configs", dirs_exist_ok=True)
            shutil.copytree("tools", site / "shufflenet_backbone" / ".mim" / "tools", dirs_exist_ok=True)
        # A top-level copy, so that starting Python imports neither this package nor torch.
        shutil.copy("shufflenet_backbone/compat/mmcv_finder.py", site / f"{FINDER}.py")
        (site / "shufflenet_backbone.pth").write_text(f"import {FINDER}; {FINDER}.install()\n")


setup(cmdclass={"build_py": BuildWithConfigsAndHook})
