"""Our three networks as one would train them on stock OpenMMLab, and full-size data for both."""

import json
from pathlib import Path

import cv2
import numpy as np
from mmengine import Config
from mmengine.hub import get_config

from shufflenet_backbone.tasks.reading import read_config

OUR_CONFIGS = dict(
    detection="ssdlite_shufflenet_g2_coco",
    classification="shufflenet_g2_imagenet",
    segmentation="lite_shufflenet_g2_cityscapes",
)
BACKBONE = dict(type="mmpretrain.ShuffleNetV1", groups=2)
IMAGE_FILE, MASK_FILE = "leftImg8bit/train/city/{}_leftImg8bit.png", "gtFine/train/city/{}_gtFine_labelTrainIds.png"


def write_data(coco: Path, folder: Path, count: int) -> None:
    """COCO's photographs, repeated: with their boxes, in class folders, and enlarged to Cityscapes' size."""
    content = json.loads((coco / "annotations/instances_train2017.json").read_text())
    photos, random = content["images"][:count], np.random.default_rng(0)
    images, boxes = [], []
    for number in range(count):
        photo = photos[number % len(photos)]
        images.append(dict(photo, id=number))
        own = [box for box in content["annotations"] if box["image_id"] == photo["id"]]
        boxes += [dict(box, image_id=number, id=len(boxes) + at + 1) for at, box in enumerate(own)]
        link = folder / f"classification/train/{number % 10}/{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to((coco / "train2017" / photo["file_name"]).resolve())
    (folder / "classification/val").symlink_to("train")
    (folder / "detection/annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        (folder / "detection" / split).symlink_to((coco / "train2017").resolve())
        (folder / f"detection/annotations/instances_{split}.json").write_text(
            json.dumps(content | dict(images=images, annotations=boxes))
        )
    for kind in ("leftImg8bit", "gtFine"):
        (folder / "segmentation" / kind / "train/city").mkdir(parents=True)
        (folder / "segmentation" / kind / "val").symlink_to("train")
    for number, photo in enumerate(photos[:48]):
        image = cv2.resize(cv2.imread(str(coco / "train2017" / photo["file_name"])), (2048, 1024))
        mask = cv2.resize(random.integers(0, 19, (8, 16), np.uint8), (2048, 1024), interpolation=cv2.INTER_NEAREST)
        for name, pixels in {IMAGE_FILE: image, MASK_FILE: mask}.items():
            cv2.imwrite(str(file := folder / "segmentation" / name.format(number)), pixels)
            for repeat in range(number + 48, count // 10, 48):
                (folder / "segmentation" / name.format(repeat)).symlink_to(file)


def stock_config(task: str, data: Path) -> Config:
    if task == "detection":
        config = get_config("mmdet::ssd/ssdlite_mobilenetv2-scratch_8xb24-600e_coco.py")
        widths = (400, 800, 512, 256, 256, 128)
        config.model.backbone = dict(BACKBONE, out_indices=(1, 2))
        config.model.neck.update(in_channels=widths[:2], out_channels=widths)
        config.model.bbox_head.in_channels = widths
        config.train_dataloader.dataset = config.train_dataloader.dataset.dataset
        config.train_dataloader.dataset.data_root = str(data)
    elif task == "classification":
        config = get_config("mmpretrain::shufflenet_v1/shufflenet-v1-1x_16xb64_in1k.py")
        config.model.backbone, config.model.head.in_channels = BACKBONE, 800
        pipeline = config.train_dataloader.dataset.pipeline
        config.train_dataloader.dataset = dict(type="CustomDataset", data_root=str(data / "train"), pipeline=pipeline)
    else:
        # The same decoder and loss as ours, under MMSeg's encoder-decoder, preprocessor and pipeline.
        config = get_config("mmseg::fcn/fcn_r50-d8_4xb2-40k_cityscapes-512x1024.py")
        ours = read_config(OUR_CONFIGS[task]).model
        for head in (ours.decode_head, *ours.auxiliary_head):
            head.update(in_channels=[200 << index for index in head.in_index], loss_stride=1)
        config.model.pretrained, config.model.backbone = None, dict(BACKBONE, out_indices=(0, 1, 2))
        config.model.decode_head, config.model.auxiliary_head = ours.decode_head, ours.auxiliary_head
        config.train_dataloader.dataset.data_root = str(data)
        config.train_dataloader.sampler = dict(type="DefaultSampler", shuffle=True)
    for part in ("val", "test"):
        config.update({f"{part}_cfg": None, f"{part}_dataloader": None, f"{part}_evaluator": None})
    config.update(param_scheduler=None, custom_hooks=[], log_processor={})
    config.train_cfg, config.default_hooks = dict(by_epoch=True, max_epochs=100), dict(checkpoint=None)
    return config
