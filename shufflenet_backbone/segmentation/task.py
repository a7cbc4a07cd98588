"""Segmentation, as the commands see it."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
from mmengine import Config, ConfigDict
from mmengine.dist import is_main_process
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import LimitSize
from shufflenet_runtime.results import Argmax, Mask

from ..configs.parts import datasets_in, dicts_in, replace_dataset, steps_in
from ..data.dataset import LabelledImages
from ..tasks.shapes import SHAPES, scenes
from ..tasks.task import StoredConfig, Task, names
from ..training.schedule import set_epochs
from .cityscapes import IMAGE_SUFFIX, LABEL_IDS
from .dataset import MaskData
from .detail import class_lost_by


class Segmentation(Task):
    """Mean IoU on a mask for each image."""

    name = "segmentation"
    dataset = MaskData
    counted = "pixels"
    score = "seg/mIoU"
    reporter = "MaskReporter"
    first_config = "lite_shufflenet_v2_custom"
    augmenting_steps = ("ScaleCropFlip",)
    safe_types = Task.safe_types | names(
        """
        LiteSegmentor LiteHead HardPixelLoss MaskData MaskMetric IoUMetric LoadMask ScaleCropFlip PackSegInputs
        EncoderDecoder SegDataPreProcessor FPN FCNHead UPerHead FPNHead PSPHead ASPPHead DepthwiseSeparableASPPHead
        CrossEntropyLoss FocalLoss DiceLoss
        """
    )
    settings: ClassVar = dict(
        balance_classes=["HardPixelLoss"],
        white_is_a_class=(),
        label_format=(),
        unlabelled=(),
        tile=["ScaleCropFlip"],
        typical_size=(),
    )
    stock_sections: ClassVar = {"model.test_cfg": "mode crop_size stride"}

    def sections(self, model: ConfigDict) -> Mapping[str, str] | None:
        return {"model.test_cfg": "", "model.train_cfg": ""} if model.get("type") == "LiteSegmentor" else None

    def write_label_ids(self, config: Config, classes: Sequence[str], folder: str) -> None:
        if not set(classes) <= LABEL_IDS.keys():
            super().write_label_ids(config, classes, folder)
        self.adopt(config, any_dataset=True)
        config.test_evaluator = dict(type="MaskMetric", per_class=True, label_ids_dir=folder)

    def take_fitted(self, config: Config, stored: StoredConfig, overridden: Sequence[str]) -> None:
        for trained in steps_in(stored.get("train_dataloader"), "MaskData"):
            for dataset in steps_in(datasets_in(config), "MaskData"):
                for key in trained.keys() & {"mask_classes", "white_is_a_class", "mask_colours"}:
                    dataset.setdefault(key, trained[key])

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

    def is_benchmark_split(self, data: LabelledImages) -> bool:
        return super().is_benchmark_split(data) and all(path.endswith(IMAGE_SUFFIX.encode()) for path in data.paths)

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
            adjusted = any("_evaluator." in key for key in config.get("overridden", ()))
            own_metric = (adjusted or own_figure not in (None, "auto", "mIoU")) and steps_in(
                config.get(loader.replace("dataloader", "evaluator")), "IoUMetric"
            )
            if loader != "train_dataloader" and not own_metric:
                config[loader.replace("dataloader", "evaluator")] = dict(
                    type="MaskMetric", per_class=loader == "test_dataloader"
                )

    def fit(self, config: Config, data: LabelledImages, started_from: StoredConfig) -> None:
        sizes, counts = np.unique(data.images["size"], axis=0, return_counts=True)
        size = Size(*sizes[counts.argmax()].tolist())
        assert isinstance(data, MaskData)
        for step in steps_in(datasets_in(config).get("test_dataloader"), "LimitSize"):
            limit = LimitSize(step["max_side"])
            if config.get("tile") is None and (lost := class_lost_by(limit, data)):
                _keep_own_scale(config, limit, size, lost)
            size = limit.size_for(Size(*map(min, size, Size.of_setting(config.get("tile") or size))))
        if "typical_size" not in config.get("overridden", ()):
            config.typical_size = tuple(size)  # exports take it, since the model itself takes any
        if config.get("balance_classes"):  # Paszke et al., ENet, arXiv 1606.02147
            weights = 1 / np.log(1.02 + data.counts() / data.counts().sum())
            for loss in dicts_in(config.model):
                if loss.get("type") == "HardPixelLoss":
                    loss["class_weight"] = weights.round(3).tolist()

    def follow_settings(self, config: Config, trained_as: StoredConfig | None) -> None:
        if config.get("tile") and (train := datasets_in(config).get("train_dataloader")):
            train["pipeline"] = [step for step in train["pipeline"] if step["type"] != "LimitSize"]
            for step in steps_in(datasets_in(config), "LimitSize"):  # a window keeps its scale too
                step["max_side"] = max(Size.of_setting(config.tile))

    def truth(self, sample: BaseDataElement) -> Mask:
        return Mask(sample.gt_sem_seg.data[0].byte().numpy())

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        return [sample.pred_sem_seg.data[0].byte().cpu().numpy()]

    def stock_decoder(self, config: Config) -> Argmax:
        return Argmax()


def _keep_own_scale(config: Config, limit: LimitSize, typical: Size, lost: str) -> None:
    config.tile = (limit.max_side,) * 2
    if "max_epochs" in config.train_cfg and "train_cfg.max_epochs" not in config.get("overridden", ()):
        set_epochs(
            config, round(config.train_cfg.max_epochs * max(*typical, limit.max_side) / limit.max_side)
        )  # a crop shows less
    if is_main_process():
        cause = f"Shrinking the images to {limit.max_side} would lose much of {lost!r}"
        print(f"{cause}, so they keep their scale and are taken in tiles. tile=False overrides that.", file=sys.stderr)
