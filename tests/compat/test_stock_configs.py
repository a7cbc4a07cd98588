"""OpenMMLab's own recipes with this backbone, through our commands. Only their sizes are changed."""

import json
import re

import numpy as np
import pytest
import torch
import torchvision
from mmdet.datasets import transforms
from mmengine.registry import MODELS, init_default_scope
from PIL import Image
from pycocotools import mask as coco_masks
from pycocotools.coco import COCO

from shufflenet_backbone import Predictor, load_backbone
from shufflenet_backbone.configs.schedule import set_epochs
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.metric import OutlineMetric
from shufflenet_backbone.tasks.pixel_model import Normalize
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.weights.files import read_checkpoint
from shufflenet_backbone.weights.pretrained import PretrainedShuffleNet
from tests.support import assert_near, photo, run, scores, succeed, with_statistics, write_yolo_photos

BACKBONE = 'backbone=dict(_delete_=True, type="ShuffleNet", arch="v2", widen_factor=0.5, {})'
ALL_STAGES, WIDTHS = BACKBONE.format("out_indices=(0, 1, 2, 3)"), "in_channels=[24, 48, 96, 192]"
NARROW = "neck=dict(in_channels=[48, 96, 192], out_channels=16), bbox_head=dict(in_channels=16, feat_channels=16)"
STOCK = dict(
    rtmdet=("mmdet::rtmdet/rtmdet_l_8xb32-300e_coco.py", f"{BACKBONE.format('')}, {NARROW}"),
    yolox=("mmdet::yolox/yolox_s_8xb8-300e_coco.py", f"{BACKBONE.format('')}, {NARROW}"),
    fcos=(
        "mmdet::fcos/fcos_r50-caffe_fpn_gn-head_1x_coco.py",
        f"{ALL_STAGES}, neck=dict({WIDTHS}, out_channels=64), bbox_head=dict(in_channels=64, feat_channels=64)",
    ),
    mask_rcnn=(
        "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
        f"""{ALL_STAGES}, neck=dict({WIDTHS}, out_channels=8), rpn_head=dict(in_channels=8, feat_channels=8),
        roi_head=dict(
            bbox_roi_extractor=dict(out_channels=8), bbox_head=dict(in_channels=8, fc_out_channels=16),
            mask_roi_extractor=dict(out_channels=8), mask_head=dict(in_channels=8, conv_out_channels=8),
        )""",
    ),
    deeplab=(
        "mmseg::deeplabv3plus/deeplabv3plus_r50-d8_4xb2-40k_cityscapes-512x1024.py",
        f"""{BACKBONE.format("out_indices=(0, 1, 2, 3), strides=(2, 1, 1), dilations=(1, 2, 4)")}, pretrained=None,
        decode_head=dict(in_channels=192, c1_in_channels=24, channels=16), auxiliary_head=dict(in_channels=96)""",
    ),
)
TRIANGLE = "0 0.2 0.2 0.9 0.3 0.5 0.5 0.3 0.9"


def stock_config(name, folder):
    base, model = STOCK[name]
    (folder / "whole.py").write_text(f'_base_ = "{base}"\nmodel = dict({model})')
    text = read_config(str(folder / "whole.py")).pretty_text
    # Every size in pixels shrinks tenfold, to a multiple of 32.
    text = re.sub(
        r"(?<![\d.])(-?)(320|480|512|640|800|1024|1280|1333|2048),",
        lambda m: f"{m[1]}{32 * -(-int(m[2]) // 320)},",
        text,
    )
    text = re.sub(r"num_workers=\d+", "num_workers=1", re.sub(r"(?<!_)batch_size=\d+", "batch_size=2", text))
    (folder / "config.py").write_text(text)
    return folder / "config.py"


@pytest.mark.parametrize("name", STOCK)
def test_it_trains_across_its_switches_and_its_checkpoint_stands_alone(name, tiny_data, tmp_path, monkeypatch):
    data = tiny_data["segmentation"] if name == "deeplab" else write_yolo_photos(tmp_path / "data", TRIANGLE)
    length = ["--cfg-options", "train_cfg.max_iters=3"] if name == "deeplab" else ["--epochs", 3]
    if mixing := dict(rtmdet="CachedMosaic", yolox="Mosaic").get(name):  # the workers note each use in a file
        kind, calls = getattr(transforms, mixing), tmp_path / "calls"
        mix = kind.transform
        monkeypatch.setattr(kind, "transform", lambda *given: (calls.open("ab", 0).write(b"."), mix(*given))[1])
    succeed(
        "train", stock_config(name, tmp_path), "--data-root", data, "--work-dir", tmp_path / "run", "--seed", 0, *length
    )
    if mixing:  # RTMDet stops for the last epoch, and YOLOX for the last and the one before its num_last_epochs
        assert calls.stat().st_size == 2 * 4

    figures = scores(checkpoint := tmp_path / "run/best.pth", tmp_path / "report")
    headline = dict(deeplab="seg/mIoU", mask_rcnn="coco/segm_mAP").get(name, "coco/mAP")
    assert figures[headline] == pytest.approx(read_checkpoint(checkpoint)["meta"]["metrics"][headline], abs=0.02)
    Image.fromarray(photo(7, 80)[:50]).save(image := tmp_path / "image.png")
    succeed("predict", checkpoint, image, "--out", tmp_path / "out", *["--score-threshold", 0] * (name != "deeplab"))
    (record,) = json.loads((tmp_path / "out/predictions.json").read_text())["images"]
    assert record["shares" if name == "deeplab" else "detections"]
    if name == "mask_rcnn":
        written = coco_masks.decode(coco_masks.frPyObjects([each["mask"] for each in record["detections"]], 50, 80))
        masks = Predictor(checkpoint, score_threshold=0, engine="torch")(image).masks
        assert masks.any()
        np.testing.assert_array_equal(written.transpose(2, 0, 1), masks)
        assert run("predict", checkpoint, image, "--out", tmp_path / "tiled", "--tile") == 1


def test_epochs_rescales_the_hooks(tmp_path):
    rtmdet, yolox = (read_config(str(stock_config(name, tmp_path))) for name in ("rtmdet", "yolox"))
    for config in (rtmdet, yolox):
        set_epochs(config, 60)
    assert (rtmdet.custom_hooks[1].switch_epoch, rtmdet.train_cfg.dynamic_intervals) == (56, [(56, 1)])
    assert yolox.custom_hooks[0].num_last_epochs == 3


def test_masks_are_cocos_own_and_score_full_marks(real_data):
    data = BoxData(data_root=real_data / "coco", split="val", with_masks=True)
    theirs, metric = COCO(next((real_data / "coco").rglob("instances_val*.json"))), OutlineMetric()
    metric.dataset_meta = data.metainfo
    for index in range(len(data)):
        sample = data.get_data_info(index)
        sample["ori_shape"] = sample["height"], sample["width"]
        loaded = transforms.LoadAnnotations(with_mask=True, box_type=None)(sample)
        wanted = list(map(theirs.annToMask, theirs.imgToAnns[data.image_ids[sample["img_path"]]]))
        np.testing.assert_array_equal(loaded["gt_masks"].masks, np.reshape(wanted, (-1, *sample["ori_shape"])))
        found = dict(bboxes=loaded["gt_bboxes"], labels=loaded["gt_bboxes_labels"], masks=loaded["gt_masks"].masks)
        found["scores"] = np.ones(len(wanted))
        metric.process({}, [sample | dict(pred_instances={key: torch.tensor(each) for key, each in found.items()})])
    assert metric.evaluate(len(data))["coco/segm_mAP"] == 1


def test_a_mask_model_refuses_plain_boxes(tmp_path, capsys):
    assert run("train", stock_config("mask_rcnn", tmp_path), "--data-root", write_yolo_photos(tmp_path / "data")) == 1
    assert "has only boxes" in capsys.readouterr().err


@torch.no_grad()
@pytest.mark.parametrize("name", ["fcos", "yolox", "rtmdet", "mask_rcnn", "deeplab"])
def test_imagenet_weights_see_what_they_were_trained_on(name, tmp_path):
    """FCOS feeds BGR less Caffe's mean, YOLOX raw BGR and RTMDet standardised BGR. The others feed ImageNet's RGB."""
    rgb = torch.randint(256, (2, 3, 64, 64), dtype=torch.uint8)
    theirs = with_statistics(torchvision.models.shufflenet_v2_x0_5(), standard := Normalize({})(rgb))
    torch.save(theirs.state_dict(), tmp_path / "weights.pth")
    config = read_config(str(stock_config(name, tmp_path)))
    config.model.backbone.init_cfg = dict(type="Pretrained", checkpoint=str(tmp_path / "weights.pth"))
    init_default_scope(config.default_scope)
    model = MODELS.build(config.model).eval()
    model.init_weights()
    fed = model.data_preprocessor(dict(inputs=list(rgb.flip(1))))["inputs"]
    wanted = theirs.stage2(theirs.maxpool(theirs.conv1(standard)))
    assert_near(model.backbone(fed)[-3], wanted)
    assert 0.8 < model.backbone.stages[0].conv.conv.weight.norm() / theirs.conv1[0].weight.norm() < 1.2

    # As MMDet's own script saves it: into the same config nothing more changes, and alone it takes RGB again.
    torch.save(dict(state_dict=model.state_dict(), meta=dict(cfg=config.pretty_text)), tmp_path / "stock.pth")
    torch.save(model.backbone.state_dict(), tmp_path / "bare.pth")
    for file in ("stock.pth", "bare.pth"):
        PretrainedShuffleNet(str(tmp_path / file))(model.backbone)
        assert_near(model.backbone(fed)[-3], wanted)
    assert_near(load_backbone(tmp_path / "stock.pth")(standard)[-3], wanted)
