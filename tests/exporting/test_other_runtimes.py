"""Runs the lines that docs/export.md gives for OpenVINO and OpenCV."""

import re
import shlex

import pytest

from shufflenet_backbone import export
from tests.support import ROOT, python

DOCS = (ROOT / "docs/export.md").read_text()
COMPARING = """
import json, numpy
expected = numpy.load("model/expected.npz")
assert list(outputs) == list(json.load(open("model/model.json"))["outputs"])
for name, found in outputs.items():
    assert numpy.isclose(found, expected[name], atol=1e-3).mean() > 0.999, name
"""


def lines_for(runtime, language):
    return re.search(rf"## {runtime}\n.*?```{language}\n(.*?)```", DOCS, re.DOTALL)[1]


@pytest.mark.parametrize("name", ["nanodet", "segmentation", "classification"])
def test_they_give_the_expected_outputs(name, checkpoints, tmp_path, monkeypatch):
    from benchmarks import peers  # noqa: F401  # which turns OpenVINO's telemetry off

    monkeypatch.chdir(tmp_path)
    export(checkpoints[name], "onnx", "model", score_threshold=0.01 if name == "nanodet" else None)
    for runtime in ("OpenVINO", "OpenCV"):
        exec(lines_for(runtime, "python") + COMPARING, {})

    with_opencv_4 = ROOT / ".venv-compiled-mmcv/bin/python"
    if not with_opencv_4.exists():
        pytest.skip("needs the older stack: make .venv-compiled-mmcv")
    older = tmp_path / "older"
    older.mkdir()
    export(checkpoints[name], "onnx", older / "model", raw=name == "nanodet", size=64)
    if name == "segmentation":
        python(*shlex.split(lines_for("OpenCV", "sh").replace("512", "64"))[1:], cwd=older)
        (older / "fixed.onnx").replace(older / "model/model.onnx")
    python("-c", lines_for("OpenCV", "python") + COMPARING, executable=with_opencv_4, cwd=older)
