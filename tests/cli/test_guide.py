"""docs/guide.md, command by command. A small checkpoint stands in for the published weights."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from shufflenet_backbone import export
from tests.runtime.test_video import write_video
from tests.support import ROOT, photo, python, succeed, tools_for

GUIDE = (ROOT / "docs/guide.md").read_text()


def test_every_command_of_the_guide(checkpoints, tiny_data, tmp_path, monkeypatch):
    prefix, emulator = tools_for("aarch64")
    monkeypatch.chdir(tmp_path)
    shutil.copytree(tiny_data["detection"] / "images/val", "photos")
    shutil.copytree(tiny_data["detection"], "data")
    small = "--cfg-options model.backbone.widen_factor=0.5 model.neck.channels=16 load_from=None --image-size 64"
    commands = "".join(re.findall(r"```sh\n(.*?)```", GUIDE, re.DOTALL)).splitlines()
    for command in commands:
        command = command.replace("nanodet_plus_m_416", str(checkpoints["nanodet"]))
        succeed(*shlex.split(command + f" --epochs 2 --no-amp {small}" * command.startswith("shufflenet train"))[1:])
    assert all(Path(named).exists() for named in ("draft/labelled", "report/report.html"))

    subprocess.run(f"{prefix}gcc example.c libmodel.a -lm -o example".split(), cwd="model", check=True)
    subprocess.run([*emulator, "-cpu", "cortex-a72", "./example", "sample.ppm"], cwd="model", check=True)

    shutil.rmtree("model")  # this machine cannot load that one, and has no camera
    export("run/best.pth", "onnx", "model")
    write_video(Path("camera.mp4"), [photo(0), photo(1)])
    script = re.search(r"```python\n(.*?)```", GUIDE, re.DOTALL)[1].replace("stream(0)", "stream('camera.mp4')")
    assert [line.split()[0] for line in python("-c", script).splitlines()] == ["0.0", "0.1"]
