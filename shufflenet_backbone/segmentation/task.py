"""Segmentation, as the commands see it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine import Config
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import LimitSize
from shufflenet_runtime.results import Argmax

from ..configs.editing import replace_dataset
from ..configs.parts import checkpoint_hook_in, datasets_in, steps_in, words
from ..configs.ranges import SIZE, SWITCH
from ..configs.settings import Role, SizeSetting, setting
from ..configs.stored import StoredConfig
from ..data.dataset import LabelledImages
from ..errors import InputError
from ..tasks.regions import RegionSettings, RegionTask
from ..tasks.shapes import SHAPES, scenes
from ..tasks.task import Task
from .cityscapes import LABEL_IDS
from .dataset import MaskData
from .detail import class_lost_by
from .reporter import MaskReporter

_MEANING_OF_MASKS = ("mask_classes", "white_is_a_class", "mask_colours")  # arguments of the data set


@dataclass(frozen=True)
class SegmentationSettings(RegionSettings):
    """What a segmenter's config may set, and what is decided for it."""

    white_is_a_class: bool | None = setting(SWITCH, Role.READS_DATA)
    balance_classes: bool | None = setting(SWITCH, read_by=["HardPixelLoss"])
    typical_size: SizeSetting | None = setting(SIZE, Role.FITTED)  # exports take it, since the model takes any size

    class_weights: Sequence[float] | None = None
    label_ids: str | None = None  # the folder in which ``test`` writes masks for Cityscapes' server

    def usual_size(self) -> Size | None:
        return Size.of_setting(self.typical_size) if self.typical_size else None


class SegmentationTask(RegionTask[SegmentationSettings]):
    """Giving each pixel a class, scored by the mean IoU."""

    name = "segmentation"
    settings = SegmentationSettings
    dataset = MaskData
    reporter = MaskReporter
    counted = "pixels"
    score = "seg/mIoU"
    first_config = "lite_shufflenet_v2_custom"
    augmenting_steps = ("ScaleCropFlip",)
    own_models: ClassVar = {"LiteSegmentor": {"model.test_cfg": "", "model.train_cfg": ""}}
    stock_sections: ClassVar = {"model.test_cfg": "mode crop_size stride"}
    untrusted_keys = (*Task.untrusted_keys, "label_ids_dir")
    text_keys = ("mask_classes",)
    safe_types = Task.safe_types | words(
        """
        LiteSegmentor LiteHead HardPixelLoss MaskData MaskMetric IoUMetric LoadMask ScaleCropFlip PackSegInputs
        EncoderDecoder SegDataPreProcessor FPN FCNHead UPerHead FPNHead PSPHead ASPPHead DepthwiseSeparableASPPHead
        CrossEntropyLoss FocalLoss DiceLoss
        """
    )

    def smallest_batch(self, model: Mapping[str, Any]) -> int:
        return 1

    def _adopt_stock_data(self, recipe: Config, any_dataset: bool) -> None:
        for loader, stock in datasets_in(recipe).items():
            if stock["type"] == "CityscapesDataset" or (any_dataset and stock["type"] != "MaskData"):
                _adopt_loader(recipe, loader)

    def fit(
        self, settings: SegmentationSettings, recipe: Config, train: LabelledImages, started_from: StoredConfig
    ) -> SegmentationSettings:
        assert isinstance(train, MaskData)
        settings = super().fit(settings, recipe, train, started_from)
        sizes, counts = np.unique(train.images["size"], axis=0, return_counts=True)
        typical = Size(*sizes[counts.argmax()].tolist())
        for step in steps_in(datasets_in(recipe).get("test_dataloader"), "LimitSize"):
            limit = LimitSize(max(settings.window) if settings.window else step["max_side"])
            if settings.tile is None:
                settings = _tile_if_detail_is_lost(settings, recipe, train, limit, typical)
            if settings.window:
                typical = Size(*map(min, typical, settings.window))
            typical = limit.size_for(typical)
        if "typical_size" not in settings.overridden:
            settings = replace(settings, typical_size=tuple(typical))
        if settings.balance_classes:  # Paszke et al., ENet, arXiv 1606.02147
            shares = train.counts() / train.counts().sum()
            weights = 1 / np.log(1.02 + shares)
            settings = replace(settings, class_weights=weights.round(3).tolist())
        return settings

    def inherit(self, settings: SegmentationSettings, recipe: Config, trained_as: StoredConfig) -> SegmentationSettings:
        settings = super().inherit(settings, recipe, trained_as)
        test_data = datasets_in(recipe).get("test_dataloader", {})
        for trained in steps_in(trained_as.get("train_dataloader"), "MaskData"):
            left_open = [key for key in _MEANING_OF_MASKS if key in trained and key not in test_data]
            settings = replace(settings, label_reading={key: trained[key] for key in left_open})
        return settings

    def _write_data(self, config: Config, settings: SegmentationSettings) -> None:
        super()._write_data(config, settings)
        training_data = datasets_in(config).get("train_dataloader")
        if settings.window and training_data:
            training_data["pipeline"] = [step for step in training_data["pipeline"] if step["type"] != "LimitSize"]
            for step in steps_in(datasets_in(config), "LimitSize"):  # a window keeps its scale too
                step["max_side"] = max(settings.window)
        if settings.label_ids:
            if not set(settings.classes or ()) <= LABEL_IDS.keys():
                raise InputError("--label-ids needs a segmentation model with Cityscapes' classes")
            config.test_evaluator = dict(type="MaskMetric", per_class=True, label_ids_dir=settings.label_ids)

    def _write_model(self, config: Config, settings: SegmentationSettings) -> None:
        super()._write_model(config, settings)
        if settings.class_weights:
            for loss in steps_in(config.model, "HardPixelLoss"):
                loss["class_weight"] = settings.class_weights

    def write_demo(self, root: Path) -> None:
        for split, count in dict(train=320, val=48).items():
            (root / "images" / split).mkdir(parents=True)
            (root / "masks" / split).mkdir(parents=True)
            for number, scene in enumerate(scenes(split, count, side=192, grid=2)):
                scene.image.save(root / "images" / split / f"{number:04}.jpg", quality=90)
                scene.mask.save(root / "masks" / split / f"{number:04}.png")
        (root / "classes.txt").write_text("\n".join(["background", *SHAPES]))

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        return [sample.pred_sem_seg.data[0].byte().cpu().numpy()]

    def stock_decoder(self, config: Config) -> Argmax:
        return Argmax()


def _adopt_loader(recipe: Config, loader: str) -> None:
    """Give a stock loader our data set, and its evaluator our metric, unless the config relies on its own."""
    pipeline = replace_dataset(recipe, loader, "MaskData")["pipeline"]
    for step in steps_in(pipeline, "LoadAnnotations"):
        step.clear()
        step["type"] = "LoadMask"
    if loader == "train_dataloader":
        return
    evaluator = loader.replace("dataloader", "evaluator")
    is_adjusted = any("_evaluator." in key for key in recipe.get("overridden", ()))
    picks_by_another_figure = checkpoint_hook_in(recipe).get("save_best") not in (None, "auto", "mIoU")
    if (is_adjusted or picks_by_another_figure) and steps_in(recipe.get(evaluator), "IoUMetric"):
        return
    recipe[evaluator] = dict(type="MaskMetric", per_class=loader == "test_dataloader")


def _tile_if_detail_is_lost(
    settings: SegmentationSettings, recipe: Config, train: MaskData, limit: LimitSize, typical: Size
) -> SegmentationSettings:
    """Take windows at the images' own scale, if shrinking them to the limit would lose much of some class."""
    lost = class_lost_by(limit, train)
    if not lost:
        return settings
    if "max_epochs" in recipe.train_cfg and "train_cfg.max_epochs" not in settings.overridden:
        longest_side = max(*typical, limit.max_side)  # a crop shows less of an image, so it takes more epochs
        settings = replace(settings, epochs=round(recipe.train_cfg.max_epochs * longest_side / limit.max_side))
    cause = f"Shrinking the images to {limit.max_side} would lose much of {lost!r}"
    reason = f"{cause}, so they keep their scale and are taken in tiles. tile=False overrides that."
    return settings.because(reason, tile=(limit.max_side, limit.max_side))
