"""Detection, as the commands see it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.structures.bbox import get_box_tensor
from mmengine import Config

from ..data.configs import datasets_in, dicts_in, replace_dataset
from ..data.dataset import LabelledImages
from ..data.shapes import SHAPES, scenes
from ..data.task import Task
from .anchors import fit_anchors
from .dataset import BoxData
from .result import Boxes

META_KEYS = ("img_id", "img_path", "ori_shape", "img_shape", "scale_factor")


class Detection(Task):
    dataset = BoxData
    counted = "boxes"
    score = "coco/mAP"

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
            sizes = (boxes["box"][:, 2:] - boxes["box"][:, :2]) / data.sizes[boxes["image"]]
            pipeline = datasets_in(config)["val_dataloader"]["pipeline"]
            input_size = next(step["size"] for step in pipeline if step["type"] == "Stretch")
            anchors = fit_anchors(sizes * input_size, config.fitted_anchors)
        config.model.bbox_head.anchor_generator = anchors

    def truth(self, sample: Any) -> Boxes:
        truth = sample.gt_instances
        return Boxes(get_box_tensor(truth.bboxes).numpy(), np.full(len(truth), np.nan), truth.labels.numpy())

    def prediction(self, sample: Any) -> Boxes:
        found = sample.pred_instances.cpu().numpy()
        return Boxes(found.bboxes, found.scores, found.labels)
