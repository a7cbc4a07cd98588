"""Classification, as the commands see it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine import Config

from ..data.configs import datasets_in, steps_in
from ..data.dataset import LabelledImages
from ..data.shapes import SHAPES, scenes
from ..data.task import Task
from ..weights.imagenet import class_ids
from .dataset import ClassFolders
from .result import Ranking


class Classification(Task):
    counted = "images"
    score = "accuracy/top1"
    dataset = ClassFolders
    settings = ("whole_image",)

    def write_demo(self, root: Path) -> None:
        for split, count in dict(train=1200, val=120).items():
            for number, scene in enumerate(scenes(split, count, side=80, grid=1)):
                folder = root / split / SHAPES[scene.labels[0]]
                folder.mkdir(parents=True, exist_ok=True)
                scene.image.save(folder / f"{number:04}.jpg", quality=90)

    def is_benchmark(self, classes: Sequence[str]) -> bool:
        return set(classes) == set(class_ids())

    def fit(self, config: Config, data: LabelledImages, anchors: Mapping[str, Any] | None) -> None:
        if config.get("whole_image") is None:
            cropped_by_choice = any("share" in step for step in steps_in(datasets_in(config), "CentreCrop"))
            config.whole_image = not (self.is_benchmark(data.classes) or cropped_by_choice)

    def follow_settings(self, config: Config, trained_as: Mapping[str, Any] | None) -> None:
        if (whole := config.get("whole_image")) is not None:
            for kinds in (("RandomCropFlip", "RandomSquashFlip"), ("CentreCrop", "Squash")):
                for step in steps_in(datasets_in(config), kinds[not whole]):
                    step["type"] = kinds[whole]
                    step.pop("share", None)

    def truth(self, sample: Any) -> Ranking:
        return Ranking([sample.label], [])

    def prediction(self, sample: Any) -> Ranking:
        return sample.ranking
