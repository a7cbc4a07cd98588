"""Add what pyproject.toml cannot declare: the configs, mim's scripts, and the start-up hook for ``mmcv._ext``."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py

FINDER_MODULE = "_shufflenet_mmcv_finder"


class BuildWithConfigsAndHook(build_py):
    """The usual build of the Python files, followed by the files that lie outside the packages."""

    def run(self) -> None:
        """Build the packages, and add the extra files. An editable install needs only the hook."""
        super().run()
        if self.editable_mode:
            site_packages = Path(self.get_finalized_command("install").install_lib)
        else:
            site_packages = Path(self.build_lib)
            package = site_packages / "shufflenet_backbone"
            shutil.copytree("configs", package / "shipped_configs", dirs_exist_ok=True)
            shutil.copytree("tools", package / ".mim" / "tools", dirs_exist_ok=True)
        # The hook imports a top-level copy of the finder, so that starting Python imports neither us nor torch.
        shutil.copy("shufflenet_backbone/compat/mmcv_finder.py", site_packages / f"{FINDER_MODULE}.py")
        hook = f"import {FINDER_MODULE}; {FINDER_MODULE}.install()\n"
        (site_packages / "shufflenet_backbone.pth").write_text(hook)


setup(cmdclass={"build_py": BuildWithConfigsAndHook})
