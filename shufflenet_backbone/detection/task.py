"""Detection, as the commands see it."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import CocoDataset
from mmdet.structures.bbox import get_box_tensor
from mmengine import Config

from ..data.configs import datasets_in, dicts_in, replace_dataset, steps_in
from ..data.dataset import LabelledImages
from ..data.shapes import SHAPES, scenes
from ..data.task import Task
from .anchors import COCO_SIZE, fit_anchors, ssd_strides
from .dataset import BoxData
from .handedness import is_ambidextrous
from .metric import COCO_LIMIT
from .result import Boxes

META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")
BOXES_PER_OBJECT = 2  # of the most crowded image: room for a fuller one, and for some false boxes
CANDIDATES_PER_BOX = 10


class Detection(Task):
    dataset = BoxData
    counted = "boxes"
    score = "coco/mAP"
    least_classes = 1
    settings = ("fitted_anchors", "crowds_are_objects")

    def write_demo(self, root: Path) -> None:
        (root / "annotations").mkdir(parents=True)
        categories = [dict(id=label + 1, name=name) for label, name in enumerate(SHAPES)]
        for split, count in dict(train=320, val=48).items():
            (root / f"{split}2017").mkdir()
            images: list[dict[str, Any]] = []
            boxes: list[dict[str, Any]] = []
            for image_id, scene in enumerate(scenes(split, count, side=320, grid=2)):
                images.append(dict(id=image_id, file_name=f"{image_id:04}.jpg", width=320, height=320))
                scene.image.save(root / f"{split}2017" / images[-1]["file_name"], quality=90)
                for box, label in zip(scene.boxes, scene.labels, strict=True):
                    identity = dict(id=len(boxes) + 1, image_id=image_id, category_id=label + 1)
                    boxes.append(dict(identity, bbox=box, area=box[2] * box[3], iscrowd=0))
            content = json.dumps(dict(images=images, annotations=boxes, categories=categories))
            (root / "annotations" / f"instances_{split}2017.json").write_text(content)

    def is_benchmark(self, classes: Sequence[str]) -> bool:
        return set(classes) == set(CocoDataset.METAINFO["classes"])

    def may_mirror(self, data: LabelledImages) -> bool:
        assert isinstance(data, BoxData)
        return super().may_mirror(data) or is_ambidextrous(data)  # unlike the other tasks, detection gains by it

    def adopt(self, config: Config, any_dataset: bool) -> None:
        datasets = datasets_in(config)
        needs_masks = any(step.get("with_mask") or step.get("with_seg") for step in dicts_in(datasets))
        for loader, stock in datasets.items():
            if stock["type"] == "BoxData" or needs_masks or not (any_dataset or stock["type"] == "CocoDataset"):
                continue
            files = {} if any_dataset else dict(ann_file=stock["ann_file"])
            if files and (prefix := stock.get("data_prefix", {}).get("img")) is not None:
                files["image_dir"] = prefix
            ours = replace_dataset(config, loader, "BoxData", **files)
            if loader != "train_dataloader":
                config[loader.replace("dataloader", "evaluator")] = dict(
                    type="BoxMetric", per_class=loader == "test_dataloader"
                )
                for step in dicts_in(ours["pipeline"]):
                    if step.get("type") == "PackDetInputs":
                        step["meta_keys"] = (*step.get("meta_keys", META_KEYS), "truth")

    def fit(self, config: Config, data: LabelledImages, anchors: Mapping[str, Any] | None) -> None:
        if config.model.type != "SSDLite" or not config.get("fitted_anchors"):
            return
        assert isinstance(data, BoxData)
        if anchors is None:  # a checkpoint's box layers were trained for its own
            boxes = data.boxes[~data.boxes["crowd"]]
            sizes = (boxes["box"][:, 2:] - boxes["box"][:, :2]) / data.images["size"][boxes["image"]]
            anchors = fit_anchors(sizes * np.array(_input_size(config) or COCO_SIZE), config.fitted_anchors)
        config.model.bbox_head.anchor_generator = anchors

    def fit_limits(self, config: Config, data: LabelledImages) -> None:
        assert isinstance(data, BoxData)
        if (most := data.most_objects()) <= COCO_LIMIT and self.is_benchmark(data.classes):
            return
        for settings in dicts_in([config.model.get("test_cfg"), config.model.get("train_cfg")]):
            if 0 < settings.get("max_per_img", 0) < BOXES_PER_OBJECT * most:
                settings["max_per_img"] = BOXES_PER_OBJECT * most
                if settings.get("nms_pre", 0) > 0:
                    settings["nms_pre"] = max(settings["nms_pre"], CANDIDATES_PER_BOX * BOXES_PER_OBJECT * most)

    def follow_settings(self, config: Config, trained_as: Mapping[str, Any] | None) -> None:
        size, trained_size = _input_size(config), _input_size(trained_as or {})
        if config.model.type != "SSDLite" or size is None or size == trained_size:
            return
        for anchors in steps_in(config.model, "SSDAnchorGenerator"):
            strides = [tuple(each) if isinstance(each, list) else each for each in anchors["strides"]]
            if strides in (ssd_strides(known, len(strides)) for known in (COCO_SIZE, trained_size or COCO_SIZE)):
                anchors["strides"] = ssd_strides(size, len(strides))

    def truth(self, sample: Any) -> Boxes:
        truth = sample.gt_instances
        return Boxes(get_box_tensor(truth.bboxes).numpy(), np.full(len(truth), np.nan), truth.labels.numpy())

    def prediction(self, sample: Any) -> Boxes:
        found = sample.pred_instances.cpu().numpy()
        return Boxes(found.bboxes, found.scores, found.labels)


def _input_size(config: Config | Mapping[str, Any]) -> tuple[int, ...] | None:
    steps = steps_in([config.get("test_dataloader"), config.get("val_dataloader")], "Stretch")
    return tuple(steps[0]["size"]) if steps else None
