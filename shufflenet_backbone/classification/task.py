"""Classification, as the commands see it."""

from pathlib import Path
from typing import Any

from ..data.shapes import SHAPES, scenes
from ..data.task import Task
from .dataset import ClassFolders
from .result import Ranking


class Classification(Task):
    counted = "images"
    score = "accuracy/top1"
    dataset = ClassFolders

    def write_demo(self, root: Path) -> None:
        for split, count in dict(train=1200, val=120).items():
            for number, scene in enumerate(scenes(split, count, side=80, grid=1)):
                folder = root / split / SHAPES[scene.labels[0]]
                folder.mkdir(parents=True, exist_ok=True)
                scene.image.save(folder / f"{number:04}.jpg", quality=90)

    def truth(self, sample: Any) -> Ranking:
        return Ranking([sample.label], [])

    def prediction(self, sample: Any) -> Ranking:
        return sample.ranking
