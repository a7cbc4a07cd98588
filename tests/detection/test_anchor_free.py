import subprocess

import numpy as np
import pytest
import torch
from mmengine.registry import MODELS, init_default_scope
from mmengine.structures import InstanceData

from shufflenet_backbone import Predictor
from shufflenet_backbone.deploy.pruning import multiply_adds
from shufflenet_backbone.workflow.configs import read_config
from tests.support import run, scores

NOTHING = InstanceData(bboxes=torch.zeros(0, 4), labels=torch.zeros(0, dtype=int))


def coco_model(name):
    config = read_config(f"{name}_shufflenet_g2_coco")
    init_default_scope("mmdet")
    return MODELS.build(config.model)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("demo"), ["model.backbone.widen_factor=0.25", "model.neck.channels=32"]
    assert (
        run(
            "train",
            "anchorfree_shufflenet_g2_coco",
            "--demo",
            "--epochs",
            4,
            "--seed",
            0,
            "--work-dir",
            folder,
            "--cfg-options",
            *options,
        )
        == 0
    )
    return folder


def test_it_has_no_more_multiply_adds_than_ssdlite():
    ours, ssdlite = (multiply_adds(coco_model(name), torch.zeros(1, 3, 320, 320)) for name in ("anchorfree", "ssdlite"))
    assert ours <= ssdlite


def test_empty_images_teach_background_except_in_crowds():
    head = coco_model("anchorfree").bbox_head
    logits, deltas = (
        [torch.zeros(1, values, side, side, requires_grad=True) for side in (16, 8, 4)] for values in (80, 4)
    )
    crowd = InstanceData(bboxes=torch.tensor([[0.0, 0, 64, 128]]))
    sum(head.loss_by_feat(logits, deltas, [NOTHING], [{}], [crowd]).values()).backward()
    assert (logits[0].grad[0, 0, 8] > 0).tolist() == [False] * 8 + [True] * 8


def test_the_demo_learns_on_every_engine(demo):
    eager = scores(demo / "best.pth", demo, "--engine", "torch")
    assert eager["coco/mAP_50"] > 0.5
    assert scores(demo / "best.pth", demo, "--engine", "kernels") == pytest.approx(eager, abs=1e-3)
    assert scores(demo / "best.pth", demo, "--precision", "int8")["coco/mAP"] == pytest.approx(
        eager["coco/mAP"], abs=0.03
    )


@pytest.mark.parametrize("format", ["onnx", "ncnn", "native"])
def test_exports(format, demo, tmp_path):
    out = tmp_path / "out"
    assert (
        run(
            "export",
            demo / "best.pth",
            "--format",
            format,
            "--out",
            out,
            "--sample",
            demo / "demo_data/val2017/0000.jpg",
        )
        == 0
    )
    expected = Predictor(demo / "best.pth")(out / "sample.ppm")
    assert len(expected.boxes)
    if format == "native":
        printed = subprocess.check_output(
            "cc example.c libmodel.a -lm && ./a.out sample.ppm", shell=True, cwd=out, text=True
        )
        rows = np.array([line.split()[:5] for line in printed.splitlines()], float)
        np.testing.assert_allclose(rows, np.column_stack([expected.scores, expected.boxes]), atol=0.06)
