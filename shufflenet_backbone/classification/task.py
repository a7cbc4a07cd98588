"""Classification, as the commands see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine import Config, ConfigDict
from mmengine.structures import BaseDataElement

from shufflenet_runtime.results import Ranking, TopK

from ..configs.parts import datasets_in, steps_in
from ..data.dataset import LabelledImages
from ..errors import InputError
from ..tasks.shapes import SHAPES, scenes
from ..tasks.task import StoredConfig, Task, names
from ..weights.files import State
from ..weights.imagenet import class_ids
from .dataset import ClassFolders


class Classification(Task):
    """Top-1 accuracy on a folder for each class."""

    name = "classification"
    dataset = ClassFolders
    counted = "images"
    score = "accuracy/top1"
    reporter = "RankingReporter"
    first_config = "shufflenet_v2_x0.5_custom"
    augmenting_steps = ("RandomCropFlip", "RandomSquashFlip")
    safe_types = Task.safe_types | names("ShuffleClassifier ClassFolders TopAccuracy PackLabel") | {*augmenting_steps}
    settings: ClassVar = dict(whole_image=(), label_column=())

    def sections(self, model: ConfigDict) -> Mapping[str, str] | None:
        parts = {
            "model.head": "num_classes dropout",
            "model.distillation": "teacher temperature weight map_weight size",
        }
        return parts if _is_ours(model) else None

    def published_classes(self) -> Sequence[str]:
        return class_ids()

    def smallest_batch(self, model: ConfigDict) -> int:
        return 2

    def pretrained_part(self, model: ConfigDict) -> ConfigDict:
        return model if _is_ours(model) else model.backbone  # the head too, where it fits

    def add_teacher(self, config: Config, teacher: str) -> None:
        if not _is_ours(config.model):
            raise InputError("--teacher is for ShuffleClassifier")
        config.merge_from_dict({"model.distillation.teacher": teacher})

    def drop_training_parts(self, model: ConfigDict) -> None:
        model.pop("distillation", None)

    def migrate(self, model: dict[str, Any], state: State) -> None:
        if distillation := model.get("distillation"):  # a checkpoint without projections learnt from scores alone
            distillation.pop("outputs", None)
            if "distillation.projections.0.weight" not in state:
                distillation["map_weight"] = 0

    def write_demo(self, root: Path) -> None:
        for split, count in dict(train=1200, val=120).items():
            for number, scene in enumerate(scenes(split, count, side=80, grid=1)):
                folder = root / split / SHAPES[scene.labels[0]]
                folder.mkdir(parents=True, exist_ok=True)
                scene.image.save(folder / f"{number:04}.jpg", quality=90)

    def is_benchmark(self, classes: Sequence[str]) -> bool:
        return set(classes) == set(class_ids())

    def fit(self, config: Config, data: LabelledImages, started_from: StoredConfig) -> None:
        if config.get("whole_image") is None:
            cropped_by_choice = any("share" in step for step in steps_in(datasets_in(config), "CentreCrop"))
            config.whole_image = not (self.is_benchmark(data.classes) or cropped_by_choice)

    def follow_settings(self, config: Config, trained_as: StoredConfig | None) -> None:
        if (whole := config.get("whole_image")) is not None:
            for kinds in (("RandomCropFlip", "RandomSquashFlip"), ("CentreCrop", "Squash")):
                for step in steps_in(datasets_in(config), kinds[not whole]):
                    step["type"] = kinds[whole]
                    step.pop("share", None)

    def truth(self, sample: BaseDataElement) -> Ranking:
        return Ranking([sample.label], [])

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        labels, scores = sample.ranking
        chances = np.full(classes, max(1 - sum(scores), 0) / max(classes - len(labels), 1))
        chances[labels] = scores
        return [np.log(chances.clip(1e-30))]

    def stock_decoder(self, config: Config) -> TopK:
        return TopK()


def _is_ours(model: ConfigDict) -> bool:
    return model.get("type") == "ShuffleClassifier"
