"""Segmentation, as the commands see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config

from ..data.configs import datasets_in, dicts_in, replace_dataset, steps_in
from ..data.dataset import LabelledImages
from ..data.shapes import SHAPES, scenes
from ..data.task import Task
from .augment import limited_size
from .cityscapes import LABEL_IDS
from .dataset import MaskData
from .result import Mask


class Segmentation(Task):
    dataset = MaskData
    counted = "pixels"
    score = "seg/mIoU"
    settings = ("balance_classes", "white_is_a_class", "typical_size")

    def write_demo(self, root: Path) -> None:
        for split, count in dict(train=320, val=48).items():
            for kind in ("images", "masks"):
                (root / kind / split).mkdir(parents=True)
            for number, scene in enumerate(scenes(split, count, side=192, grid=2)):
                scene.image.save(root / "images" / split / f"{number:04}.jpg", quality=90)
                scene.mask.save(root / "masks" / split / f"{number:04}.png")
        (root / "classes.txt").write_text("\n".join(["background", *SHAPES]))

    def is_benchmark(self, classes: Sequence[str]) -> bool:
        return set(classes) == LABEL_IDS.keys()

    def adopt(self, config: Config, any_dataset: bool) -> None:
        for loader, stock in datasets_in(config).items():
            if stock["type"] == "MaskData" or not (any_dataset or stock["type"] == "CityscapesDataset"):
                continue
            for step in dicts_in(replace_dataset(config, loader, "MaskData")["pipeline"]):
                if step.get("type") == "LoadAnnotations":
                    step.clear()
                    step["type"] = "LoadMask"
            # The figure that a config names to pick its best checkpoint may be one that only its own metric gives.
            own_figure = (config.get("default_hooks", {}).get("checkpoint") or {}).get("save_best")
            own_metric = own_figure not in (None, "auto", "mIoU") and steps_in(config.get("val_evaluator"), "IoUMetric")
            if loader != "train_dataloader" and not own_metric:
                config[loader.replace("dataloader", "evaluator")] = dict(
                    type="MaskMetric", per_class=loader == "test_dataloader"
                )

    def fit(self, config: Config, data: LabelledImages, anchors: Mapping[str, Any] | None) -> None:
        sizes, counts = np.unique(data.images["size"], axis=0, return_counts=True)
        size = tuple(sizes[counts.argmax()].tolist())
        for step in steps_in(datasets_in(config).get("test_dataloader"), "LimitSize"):
            size = limited_size(size, step["max_side"])
        config.typical_size = size  # exports take it, since the model itself takes any
        if config.get("balance_classes"):  # Paszke et al., ENet, arXiv 1606.02147
            weights = 1 / np.log(1.02 + data.counts() / data.counts().sum())
            for loss in dicts_in(config.model):
                if loss.get("type") == "HardPixelLoss":
                    loss["class_weight"] = weights.round(3).tolist()

    def truth(self, sample: Any) -> Mask:
        return Mask(sample.gt_sem_seg.data[0].byte().numpy())

    def prediction(self, sample: Any) -> Mask:
        return Mask(sample.pred_sem_seg.data[0].byte().cpu().numpy())
