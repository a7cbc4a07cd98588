"""The whole job in small, which is the only training that ``make quick`` does."""

import json

import numpy as np
import pytest

from shufflenet_backbone import Predictor
from shufflenet_backbone.weights.files import read_checkpoint
from tests.support import scores, succeed, train_arguments


@pytest.mark.quick
def test_train_test_export_and_predict(tiny_data, tmp_path):
    succeed(*train_arguments("detection", tiny_data["detection"], tmp_path / "run", epochs=8))
    checkpoint = tmp_path / "run/best.pth"
    validated = read_checkpoint(checkpoint)["meta"]["metrics"]["coco/mAP"]
    assert validated > 0
    assert scores(checkpoint, tmp_path / "report")["coco/mAP"] == pytest.approx(validated, abs=1e-3)

    succeed("export", checkpoint, "--format", "native", "--score-threshold", 0.05, "--out", tmp_path / "model")
    image = tiny_data["detection"] / "images/val/val0.png"
    succeed("predict", tmp_path / "model", image, "--out", tmp_path / "out")
    (record,) = json.loads((tmp_path / "out/predictions.json").read_text())["images"]
    wanted = Predictor(checkpoint, engine="torch", score_threshold=0.05)(image)
    assert len(wanted.scores)
    np.testing.assert_allclose([box["score"] for box in record["detections"]], wanted.scores, atol=1e-3)
