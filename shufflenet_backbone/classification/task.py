"""Classification, as the commands see it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine import Config
from mmengine.structures import BaseDataElement

from shufflenet_runtime.results import TopK

from ..configs.parts import datasets_in, steps_in, words
from ..configs.ranges import SWITCH
from ..configs.settings import Role, Settings, setting
from ..configs.stored import StoredConfig
from ..data.dataset import LabelledImages
from ..tasks.shapes import SHAPES, scenes
from ..tasks.task import Task
from ..weights.files import Checkpoint
from ..weights.imagenet import class_ids
from .dataset import ClassFolders
from .reporter import RankingReporter

_WHOLE_FOR_CROPPING = {"RandomCropFlip": "RandomSquashFlip", "CentreCrop": "Squash"}
_CROPPING_FOR_WHOLE = {whole: cropping for cropping, whole in _WHOLE_FOR_CROPPING.items()}


@dataclass(frozen=True)
class ClassificationSettings(Settings):
    """What a classifier's config may set."""

    label_column: str | None = setting(role=Role.READS_DATA)
    whole_image: bool | None = setting(SWITCH, Role.FITTED)  # squash all of an image, in place of cropping it


class ClassificationTask(Task[ClassificationSettings]):
    """Giving each image one class, scored by top-1 accuracy."""

    name = "classification"
    settings = ClassificationSettings
    dataset = ClassFolders
    reporter = RankingReporter
    counted = "images"
    score = "accuracy/top1"
    first_config = "shufflenet_v2_x0.5_custom"
    augmenting_steps = ("RandomCropFlip", "RandomSquashFlip")
    own_models: ClassVar = {
        "ShuffleClassifier": {
            "model.head": "num_classes dropout",
            "model.distillation": "teacher temperature weight map_weight size",
        }
    }
    training_parts = ("distillation",)
    pretrains_head = True
    text_keys = ("teacher",)
    safe_types = Task.safe_types | words("ShuffleClassifier ClassFolders TopAccuracy PackLabel") | {*augmenting_steps}

    def fit(
        self, settings: ClassificationSettings, recipe: Config, train: LabelledImages, started_from: StoredConfig
    ) -> ClassificationSettings:
        settings = super().fit(settings, recipe, train, started_from)
        if settings.whole_image is not None:
            return settings
        is_cropped_by_choice = any("share" in step for step in steps_in(datasets_in(recipe), "CentreCrop"))
        return replace(settings, whole_image=not (train.has_benchmark_classes() or is_cropped_by_choice))

    def inherit(
        self, settings: ClassificationSettings, recipe: Config, trained_as: StoredConfig
    ) -> ClassificationSettings:
        settings = super().inherit(settings, recipe, trained_as)
        return replace(settings, classes=settings.classes or list(class_ids()))  # a published file names none

    def _write_data(self, config: Config, settings: ClassificationSettings) -> None:
        super()._write_data(config, settings)
        if settings.whole_image is None:
            return
        counterpart_of = _WHOLE_FOR_CROPPING if settings.whole_image else _CROPPING_FOR_WHOLE
        for step in steps_in(datasets_in(config), *counterpart_of):
            step["type"] = counterpart_of[step["type"]]
            step.pop("share", None)

    def migrate(self, stored: dict[str, Any], checkpoint: Checkpoint) -> None:
        distillation = stored["model"].get("distillation")
        if distillation:
            distillation.pop("outputs", None)
            learnt_from_scores_alone = "distillation.projections.0.weight" not in checkpoint["state_dict"]
            if learnt_from_scores_alone:
                distillation["map_weight"] = 0

    def write_demo(self, root: Path) -> None:
        for split, count in dict(train=1200, val=120).items():
            for number, scene in enumerate(scenes(split, count, side=80, grid=1)):
                folder = root / split / SHAPES[scene.labels[0]]
                folder.mkdir(parents=True, exist_ok=True)
                scene.image.save(folder / f"{number:04}.jpg", quality=90)

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        labels, scores = sample.ranking
        chance_left = max(1 - sum(scores), 0)  # which the classes outside the ranking share evenly
        chances = np.full(classes, chance_left / max(classes - len(labels), 1))
        chances[labels] = scores
        return [np.log(chances.clip(1e-30))]

    def stock_decoder(self, config: Config) -> TopK:
        return TopK()
