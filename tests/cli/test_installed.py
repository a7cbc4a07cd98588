import json
import os
import shutil
import site
import subprocess
import venv
from pathlib import Path

import pytest

from tests.support import ROOT, python


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs(source, tiny_data, tmp_path):
    clone = shutil.copytree(
        ROOT,
        tmp_path / "clone",
        ignore=shutil.ignore_patterns(".*", "*.egg-info", "build", "work_dirs", "tests", "__pycache__"),
    )
    if source == "wheel":
        python("-m", "build", "--no-isolation", "--outdir", tmp_path, clone)  # by way of the source archive
        requirement = next(tmp_path.glob("*.whl"))
    else:
        for command in ("init -q", "add .", "-c user.name=test -c user.email=test@example.com commit -qm copy"):
            subprocess.run(["git", *command.split()], cwd=clone, check=True)
        requirement = f"git+{clone.as_uri()}"

    # A new environment that borrows this one's libraries, but not its start-up hooks or its copy of the package.
    venv.create(tmp_path / "env")
    own_site = next((tmp_path / "env").glob("lib/*/site-packages"))
    (own_site / "borrowed.pth").write_text(site.getsitepackages()[0])
    shutil.copy(Path(site.getsitepackages()[0], "distutils-precedence.pth"), own_site / "then_distutils.pth")
    inside = dict(
        executable=tmp_path / "env/bin/python",
        cwd=tmp_path,
        env={k: v for k, v in os.environ.items() if k != "PYTHONPATH"},
    )
    python(
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
        "--ignore-installed",
        requirement,
        **inside,
    )
    shutil.rmtree(clone)
    assert (own_site / "shufflenet_backbone/py.typed").exists()
    assert str(own_site) in python("-c", "import mmcv.ops, sys; print(sys.modules['shufflenet_backbone'])", **inside)

    assert "--data-root" in python(own_site / "shufflenet_backbone/.mim/tools/test.py", "-h", **inside)  # for mim
    inside["executable"] = tmp_path / "env/bin/shufflenet"
    if source == "git":  # which differs only in the files that reach the build
        assert "images" in python(
            "inspect-data", "shufflenet_g2_custom", "--data-root", tiny_data["classification"], **inside
        )
        return
    small = "--epochs", 3, "--image-size", 96, "--cfg-options", "model.backbone.widen_factor=0.5"
    output = python("train", "ssdlite_shufflenet_g2_coco", "--demo", "--seed", 0, *small, **inside)
    folder = tmp_path / "work_dirs/ssdlite_shufflenet_g2_coco_demo"
    assert all(
        str(folder / name) in output and (folder / name).exists()
        for name in ("best.pth", "curves.png", "predictions.png")
    )
    last_validation = json.loads(next(folder.rglob("scalars.json")).read_text().splitlines()[-1])
    assert last_validation["coco/mAP_50"] > 0.5
