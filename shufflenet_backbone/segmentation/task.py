"""Segmentation, as the commands see it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config

from ..data.configs import datasets_in, dicts_in, replace_dataset
from ..data.dataset import LabelledImages
from ..data.shapes import SHAPES, scenes
from ..data.task import Task
from .dataset import MaskData
from .result import Mask


class Segmentation(Task):
    dataset = MaskData
    counted = "pixels"
    score = "seg/mIoU"

    def write_demo(self, root: Path) -> None:
        for split, count in dict(train=320, val=48).items():
            for kind in ("images", "masks"):
                (root / kind / split).mkdir(parents=True)
            for number, scene in enumerate(scenes(split, count, side=192, grid=2)):
                scene.image.save(root / "images" / split / f"{number:04}.jpg", quality=90)
                scene.mask.save(root / "masks" / split / f"{number:04}.png")
        (root / "classes.txt").write_text("\n".join(["background", *SHAPES]))

    def adopt(self, config: Config, any_dataset: bool) -> None:
        for loader, stock in datasets_in(config).items():
            if stock["type"] == "MaskData" or not (any_dataset or stock["type"] == "CityscapesDataset"):
                continue
            for step in dicts_in(replace_dataset(config, loader, "MaskData")["pipeline"]):
                if step.get("type") == "LoadAnnotations":
                    step.clear()
                    step["type"] = "LoadMask"
            if loader != "train_dataloader":
                config[loader.replace("dataloader", "evaluator")] = dict(
                    type="MaskMetric", per_class=loader == "test_dataloader"
                )

    def fit(self, config: Config, data: LabelledImages, anchors: Mapping[str, Any] | None) -> None:
        if config.get("balance_classes"):  # Paszke et al., ENet, arXiv 1606.02147
            weights = 1 / np.log(1.02 + data.counts() / data.counts().sum())
            for loss in dicts_in(config.model):
                if loss.get("type") == "HardPixelLoss":
                    loss["class_weight"] = weights.round(3).tolist()

    def truth(self, sample: Any) -> Mask:
        return Mask(sample.gt_sem_seg.data[0].byte().numpy())

    def prediction(self, sample: Any) -> Mask:
        return Mask(sample.pred_sem_seg.data[0].byte().cpu().numpy())
