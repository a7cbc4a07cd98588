import json
import re
import shutil

import numpy as np
import pytest
from mmengine.registry import MODELS, init_default_scope
from PIL import Image

from shufflenet_backbone import Predictor
from shufflenet_backbone.configs.files import shipped_configs
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_runtime.images.reading import read_image
from tests.support import TASKS, run, save_image, scores, succeed, train_arguments


@pytest.mark.parametrize("name", shipped_configs())
def test_every_shipped_config_builds(name):
    config = read_config(name)
    init_default_scope(config.default_scope)
    assert MODELS.build(config.model).backbone.arch == ("v2" if "_v2" in name else "v1")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("shufflenet_g2_imagenet", "--epochs 4 --cfg-options model.backbone.widen_factor=0.25"),
        # The segmenter tells the shapes apart only half-way through its schedule, and at 64 pixels never.
        ("lite_shufflenet_g2_cityscapes", "--image-size 96 --cfg-options model.backbone.widen_factor=0.5"),
    ],
    ids=["classification", "segmentation"],
)
def test_the_other_demos_learn(name, flags, tmp_path):
    succeed("train", name, "--demo", "--seed", 0, "--work-dir", tmp_path, *flags.split(), "train_cfg.val_interval=10")
    assert next(iter(scores(tmp_path / "best.pth", tmp_path).values())) > 80


@pytest.mark.parametrize(
    "name", ["ssdlite_shufflenet_g2_coco", "shufflenet_g2_imagenet", "lite_shufflenet_g2_cityscapes"]
)
def test_without_data_it_says_where_it_looked(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert run("train", name) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert all(part in line for part in (f"{tmp_path}/data/", "Looked for", "--data-root", "--demo"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("task", TASKS)
def test_every_engine_and_precision_scores_alike(task, trained, tmp_path, capsys):
    checkpoint = shutil.copy(trained[task] / "best.pth", tmp_path)
    eager = scores(checkpoint, tmp_path, "--engine", "torch")
    assert scores(checkpoint, tmp_path, "--engine", "kernels") == pytest.approx(eager, abs=0.02)
    assert (
        scores(
            [TASKS[task], checkpoint],
            tmp_path,
            "--data-root",
            read_config(str(trained[task] / "trained_config.py")).test_dataloader.dataset.data_root,
            "--cfg-options",
            "model.backbone.widen_factor=0.25",
            "image_size=64",
        )
        == eager
    )
    int8 = scores(checkpoint, tmp_path, "--precision", "int8")
    assert next(iter(int8.values())) == pytest.approx(next(iter(eager.values())), rel=0.25)
    assert scores(checkpoint, tmp_path, "--precision", "int8") == int8
    assert capsys.readouterr().err.count("Calibrated on 22 images") == 1


def test_test_maps_classes_by_name(trained, tiny_data, tmp_path):
    data = shutil.copytree(tiny_data["detection"], tmp_path / "data")
    content = json.loads((data / "val.json").read_text())
    for record, key in [
        *((c, "id") for c in content["categories"]),
        *((a, "category_id") for a in content["annotations"]),
    ]:
        record[key] = 9 - record[key]
    (data / "val.json").write_text(json.dumps(content))
    expected = scores(trained["detection"] / "best.pth", tmp_path)
    assert expected["coco/mAP_50"] > 0
    assert scores(trained["detection"] / "best.pth", tmp_path, "--data-root", data) == expected


@pytest.mark.parametrize(
    ("task", "key"), [("detection", "detections"), ("classification", "top"), ("segmentation", "shares")]
)
def test_predict_finishes_the_good_files_and_overwrites_nothing(task, key, trained, tiny_data, tmp_path, capsys):
    image = np.tile(read_image(next(tiny_data[task].rglob("val0.png"))), (1, 2, 1))
    inputs, out = tmp_path / "in", tmp_path / "out"
    for name, pixels, orientation in [
        ("a.png", image, None),
        ("A.bmp", image, None),
        ("sub/a.png", np.rot90(image), 6),
    ]:
        save_image(inputs / name, pixels, orientation)
    (inputs / "bad.jpg").write_bytes(b"nothing")
    threshold = ("--score-threshold", 0.05) if task == "detection" else ()
    assert run("predict", trained[task] / "best.pth", inputs, "--out", out, *threshold) == 1
    assert "bad.jpg: is not an image" in capsys.readouterr().err
    written = json.loads((out / "predictions.json").read_text())
    first, *others = written["images"]
    assert first[key]
    assert [other[key] for other in others] == [first[key]] * 2
    assert [Image.open(path).size for path in out.rglob("*.jpg")] == [
        (256, 128) if task == "classification" else (128, 64)
    ] * 3
    assert len(written["failed"]) == 1
    if task == "segmentation":
        assert np.array_equal(Image.open(out / first["mask"]), Predictor(trained[task] / "best.pth")(image).labels)
    for used in (out, inputs):
        assert run("predict", trained[task] / "best.pth", inputs, "--out", used, "--no-pictures") == 1
        assert "is not empty" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.backbone.group=3", "nearest real one is model.backbone.groups"),
        ("train_dataloader.batch_size=1", "at least 2"),
        ("classes=disk", "nearest is 'disc'"),
    ],
)
def test_a_bad_setting_gets_one_clear_line(option, message, tiny_data, tmp_path, capsys):
    assert run(*train_arguments("detection", tiny_data["detection"], tmp_path, options=[option])) == 1
    assert message in capsys.readouterr().err


@pytest.mark.pictures
@pytest.mark.parametrize(("task", "total"), [("detection", 22), ("classification", 22), ("segmentation", 22 * 64 * 64)])
def test_inspect_data(task, total, tiny_data, tmp_path, capsys):
    data = shutil.copytree(tiny_data[task], tmp_path / "data")
    command = "inspect-data", TASKS[task], "--data-root", data, "--work-dir", tmp_path
    succeed(*command, "--json")
    report = json.loads(capsys.readouterr().out)
    assert (report["train"]["images"], report["val"]["images"], report["val"]["problems"]) == (22, 10, [])
    assert sum(report["train"]["counts"].values()) == total
    assert Image.open(tmp_path / "samples.jpg").width > 1000
    for name in ("train0.png", "val3.png"):
        next(data.rglob(name)).write_bytes(b"")
    assert run(*command) == 1
    assert re.search(r"2 like this: .*train0.png: is empty.*val3.png", capsys.readouterr().out)
    assert run("train", *command[1:]) == 1
