import os
from pathlib import Path

import mmdet
import pytest
import torch
from mmcv.ops import sigmoid_focal_loss, soft_nms
from mmdet.apis import DetInferencer
from mmdet.models.losses.focal_loss import py_sigmoid_focal_loss

from shufflenet_backbone import Predictor
from shufflenet_backbone.tasks.reading import read_config
from tests.detection.own_labels import label_with_own_boxes
from tests.forks import as_script, finish, fork
from tests.support import ROOT, python, scores, succeed, write_tiny_data

MMDET_TOOLS = Path(mmdet.__file__).parent / ".mim" / "tools"
SMALL_RETINA_HEAD = "bbox_head=dict(num_classes=3, in_channels=16, feat_channels=16)"
SMALL_ROI_HEAD = """rpn_head=dict(in_channels=16, feat_channels=16),
    roi_head=dict(
        bbox_roi_extractor=dict(out_channels=16), bbox_head=dict(num_classes=3, in_channels=16, fc_out_channels=32)
    ),
    train_cfg=dict(rcnn=dict(sampler=dict(num=32))),
    test_cfg=dict(rpn=dict(max_per_img=50))"""
STOCK_DETECTORS = {
    "retinanet": ("retinanet/retinanet_r50_fpn_1x_coco.py", SMALL_RETINA_HEAD),
    "faster_rcnn": ("faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py", SMALL_ROI_HEAD),
}


def stock_detector(name, data, folder, classes=("disc", "square", "triangle")):
    base, head = STOCK_DETECTORS[name]
    (folder / "config.py").write_text(f"""
_base_ = "mmdet::{base}"
custom_imports = dict(imports=["shufflenet_backbone"])
model = dict(
    backbone=dict(_delete_=True, type="ShuffleNet", groups=2, out_indices=(0, 1, 2, 3)),
    neck=dict(in_channels=[24, 200, 400, 800], out_channels=16),
    {head},
)
pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Resize", scale=(64, 64)),
    dict(type="LoadAnnotations"),
    dict(type="PackDetInputs"),
]
data = dict(
    data_root="{data}", ann_file="val.json", data_prefix=dict(img="images/val"), pipeline=pipeline,
    metainfo=dict(classes={classes}),
)
train_dataloader = val_dataloader = test_dataloader = dict(dataset=data, num_workers=0, persistent_workers=False)
val_evaluator = test_evaluator = dict(ann_file="{data}/val.json")
train_cfg = dict(max_epochs=1)
randomness = dict(seed=0)
""")
    return folder / "config.py"


@pytest.mark.parametrize(("name", "fresh_script"), [("retinanet", "train.py"), ("faster_rcnn", "test.py")])
def test_stock_detectors_through_mmdets_own_scripts(name, fresh_script, tiny_data, tmp_path, monkeypatch, capfd):
    """Each script runs once in a fresh interpreter, where only the config can bring in this package."""

    def output_of(script, *arguments):
        if script == fresh_script:
            return python(MMDET_TOOLS / script, *arguments)
        finish(fork(as_script, MMDET_TOOLS / script, *arguments))
        return capfd.readouterr().out

    monkeypatch.chdir(tmp_path)
    config, checkpoint = stock_detector(name, tiny_data["detection"], tmp_path), tmp_path / "epoch_1.pth"
    threshold = f"model.test_cfg.{'rcnn.' * (name == 'faster_rcnn')}score_thr=0"
    output_of("train.py", config, "--work-dir", tmp_path)
    assert "coco/bbox_mAP" in output_of("test.py", config, checkpoint, "--cfg-options", threshold)
    inferencer = DetInferencer(
        read_config(str(config), dict([(threshold[:-2], 0)])), str(checkpoint), show_progress=False
    )
    assert inferencer(str(tiny_data["detection"] / "images/val/val0.png"))["predictions"][0]["bboxes"]


def test_a_stock_detector_through_our_commands(tiny_data, tmp_path):
    config = stock_detector("retinanet", tiny_data["detection"], tmp_path, classes=("triangle", "disc", "square"))
    succeed("train", config, "--work-dir", tmp_path, "--amp", "--seed", 0)
    predictor = Predictor(tmp_path / "best.pth", engine="torch", score_threshold=0)
    wanted = label_with_own_boxes(predictor, tiny_data["detection"].glob("images/val/*"), tmp_path / "own")
    flags = "--data-root", tmp_path / "own", "--score-seen", "--cfg-options", "model.test_cfg.score_thr=0"
    figures = scores(tmp_path / "best.pth", tmp_path, *flags)
    assert {name: figures[name] for name in wanted} == pytest.approx(wanted, abs=0.01)
    image = tiny_data["detection"] / "images/val/val0.png"
    eager, fused = (Predictor(tmp_path / "best.pth", engine=e, score_threshold=0)(image) for e in ("torch", "kernels"))
    assert len(eager.scores)
    assert fused.scores == pytest.approx(eager.scores, rel=1e-3)


def test_our_ssdlite_in_det_inferencer(trained, tiny_data):
    folder, image = trained["detection"], tiny_data["detection"] / "images/val/val0.png"
    config = read_config(str(folder / "trained_config.py"))
    config.test_dataloader.dataset.pipeline[0] = dict(type="LoadImageFromFile")  # it looks for this name
    config.visualizer = dict(type="DetLocalVisualizer")
    inferencer = DetInferencer(config, str(folder / "best.pth"), show_progress=False)
    ours = Predictor(folder / "best.pth", score_threshold=0.02)(image)
    assert inferencer(str(image))["predictions"][0]["scores"] == pytest.approx(ours.scores, abs=1e-4)


@pytest.mark.parametrize(
    ("base", "head"),
    [
        ("fcn/fcn_r50-d8_4xb2-40k_cityscapes-512x1024.py", "in_channels=800"),
        ("upernet/upernet_r50_4xb2-40k_cityscapes-512x1024.py", "in_channels=[24, 200, 400, 800]"),
    ],
)
def test_stock_segmentation_heads_by_config_alone(base, head, tmp_path):
    (tmp_path / "config.py").write_text(f"""
_base_ = "mmseg::{base}"
model = dict(
    pretrained=None,
    data_preprocessor=dict(size=(64, 64)),
    backbone=dict(_delete_=True, type="ShuffleNet", out_indices=(0, 1, 2, 3)),
    decode_head=dict({head}, channels=16),
    auxiliary_head=dict(in_channels=400),
)
data = dict(pipeline=[dict(type="LoadImageFromFile"), dict(type="LoadAnnotations"), dict(type="PackSegInputs")])
train_dataloader = val_dataloader = test_dataloader = dict(dataset=data, num_workers=0)
train_cfg = dict(max_iters=3)
""")
    data = write_tiny_data("segmentation", tmp_path / "data")
    succeed("train", tmp_path / "config.py", "--data-root", data, "--seed", 0, "--work-dir", tmp_path)
    assert scores(tmp_path / "best.pth", tmp_path)["seg/aAcc"] > 0


def test_substitute_ops_equal_the_compiled_ones(tmp_path):
    older = ROOT / ".venv-compiled-mmcv/bin/python"
    if not older.exists():
        pytest.skip("needs the older stack: make .venv-compiled-mmcv")
    script = Path(__file__).with_name("mmcv_op_results.py")
    python(script, tmp_path / "compiled.pth", executable=older, env=os.environ | dict(PYTHONPATH=str(ROOT)))
    finish(fork(as_script, script, tmp_path / "ours.pth"))
    compiled, ours = (torch.load(tmp_path / f"{name}.pth") for name in ("compiled", "ours"))
    assert (compiled["compiled"], ours["compiled"]) == (True, False)
    torch.testing.assert_close(ours["results"], compiled["results"], rtol=1e-4, atol=1e-4)


def test_focal_loss_equals_mmdets_python_version():
    """Compiled MMCV has this op on GPUs alone."""
    logits, labels = torch.randn(20, 4, requires_grad=True), torch.randint(0, 5, (20,))
    ours = sigmoid_focal_loss(logits, labels, 2.0, 0.25, None, "sum")
    theirs = py_sigmoid_focal_loss(logits, torch.nn.functional.one_hot(labels, 5)[:, :4], reduction="sum")
    torch.testing.assert_close(*([loss, *torch.autograd.grad(loss, logits)] for loss in (ours, theirs)))


def test_another_op_names_compiled_mmcv():
    with pytest.raises(NotImplementedError, match="softnms needs compiled mmcv"):
        soft_nms(torch.ones(1, 4), torch.ones(1))


def test_configs_inherit_by_package_name_without_pkg_resources(tmp_path):
    (tmp_path / "ours.py").write_text('_base_ = "shufflenet::detection/ssdlite_shufflenet_g3_coco.py"')
    (tmp_path / "theirs.py").write_text('_base_ = "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py"')
    code = """
import sys; sys.modules["pkg_resources"] = None
import shufflenet_backbone, mmengine
print([mmengine.Config.fromfile(name, import_custom_modules=False).model.type for name in ("ours.py", "theirs.py")])"""
    assert "['SSDLite', 'RetinaNet']" in python("-c", code, cwd=tmp_path)


def test_the_base_install_imports_and_says_what_is_missing():
    code = """
import sys; sys.modules.update(dict.fromkeys(["mmcv", "mmdet", "mmseg", "llvmlite", "msgspec", "tqdm"]))
sys.stderr = sys.stdout
from shufflenet_backbone import ShuffleNet, cli
print(ShuffleNet().out_channels, cli.main(["train", "ssdlite_shufflenet_g2_coco", "--demo"]))"""
    advice, result = python("-c", code).splitlines()
    assert advice.endswith('is not installed; in a clone of shufflenet-backbone, run: pip install ".[all]"')
    assert result == "(200, 400, 800) 1"
