"""Files that released versions really wrote, with the results that they gave."""

import json
import shutil

import numpy as np
import pytest

from shufflenet_backbone import Predictor, ShuffleNet, export
from shufflenet_backbone.weights.files import read_checkpoint
from shufflenet_runtime import Model, Recogniser
from tests.support import scores, succeed, weights_in


@pytest.fixture
def released(real_data):
    if not (folder := real_data.with_name("released")).is_dir():
        pytest.skip("needs the released files, beside the real data (see docs/development.md)")
    return folder


def test_checkpoints_give_their_recorded_results(released):
    records = list(released.glob("*/expected.json"))
    assert records
    for record in records:
        for name, expected in json.loads(record.read_text()).items():
            result = Predictor(record.with_name(name), engine="torch", score_threshold=0.2)(released / "shapes.jpg")
            for field, wanted in expected.items():
                found = np.bincount(result.labels.ravel()) if np.ndim(result.labels) == 2 else getattr(result, field)
                np.testing.assert_allclose(found, wanted, atol=1e-2 if field == "boxes" else 2e-4, rtol=1e-3)


def test_a_version_1_export_opens_in_the_runtime(released):
    found = Model(released / "9d68cbd/fitted_onnx")(released / "shapes.jpg")
    expected = json.loads((released / "9d68cbd/expected.json").read_text())["fitted.pth"]
    for field, wanted in expected.items():
        np.testing.assert_allclose(getattr(found, field), wanted[:5], atol=0.01)  # the sixth is under its threshold


@pytest.mark.parametrize("name", ["nanodet_onnx", "nanodet_native"])
def test_a_version_3_export_gives_its_recorded_results(name, released):
    found = Model(released / "adff71d" / name)(released / "shapes.jpg", 0.2)
    for field, wanted in json.loads((released / "adff71d/also_expected.json").read_text())[name].items():
        np.testing.assert_allclose(getattr(found, field), wanted, atol=1e-2 if field == "boxes" else 2e-4)


def test_a_version_1_gallery_names_whom_it_has(released):
    lock = Recogniser(Predictor(released / "adff71d/embedder.pth"), released / "adff71d/things.gallery")
    found = lock(released / "shapes.jpg")
    assert (found.names, found.cosines.tolist()) == (["shapes"], [pytest.approx(1, abs=1e-3)])


@pytest.mark.parametrize("name", ["ssdlite", "anchorfree", "segmenter", "classifier"])
def test_checkpoints_export_and_load_as_pretrained_weights(name, released, tmp_path):
    checkpoint, image = released / f"9d68cbd/{name}.pth", released / "shapes.jpg"
    export(checkpoint, "onnx", tmp_path / "out")
    assert (
        np.mean(np.equal(Model(tmp_path / "out")(image).labels, Predictor(checkpoint, engine="torch")(image).labels))
        > 0.999
    )
    wanted = read_checkpoint(checkpoint)["meta"]["config"]["model"]["backbone"]
    backbone = ShuffleNet(
        **{key: value for key, value in wanted.items() if key != "type"}
        | dict(out_indices=(0,), init_cfg=dict(type="Pretrained", checkpoint=str(checkpoint)))
    )
    backbone.init_weights()
    assert backbone.stages[0].conv.conv.weight.equal(weights_in(checkpoint)["backbone.stages.0.conv.conv.weight"])


def test_a_run_resumes_with_no_flag_to_its_recorded_score(released, tmp_path):
    succeed("train", "--resume", shutil.copy(released / "9d68cbd/fitted_epoch_3.pth", tmp_path), "--work-dir", tmp_path)
    assert scores(tmp_path / "best.pth", tmp_path)["coco/mAP"] == pytest.approx(0.650, abs=0.02)
