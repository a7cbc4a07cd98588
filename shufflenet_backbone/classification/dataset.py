"""Images that each have one class."""

from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from ..data.dataset import LabelledImages, pack_paths
from ..data.hold_out import Sightings
from ..data.tree import Tree
from ..weights.imagenet import class_ids
from .layouts import Layout


@DATASETS.register_module()
class ClassFolders(LabelledImages):
    """Classification data in a folder for each class, or with its labels in a CSV file or a list.

    Args:
        label_column: The heading of the CSV file's column of classes, where that is not plain.
        common: The arguments of ``LabelledImages``.
    """

    LAYOUTS = "a folder for each class, or a CSV file of labels"

    def __init__(self, label_column: str | None = None, **common: Any) -> None:
        self.label_column = None if label_column is None else str(label_column)
        self.labels = np.empty(0, np.int32)
        super().__init__(**common)

    @classmethod
    def format_in(cls, tree: Tree) -> str | None:
        return Layout(tree).title()

    def read(self, tree: Tree) -> None:
        found = Layout(tree, self.label_column).read(self.split, self.problems, self.classes)
        self.label_files = pack_paths(found.files)
        names = sorted(set(found.class_of.values()))
        label_of = dict(zip(names, self.label_table(names, found.folder), strict=True))
        usable = self.take_images(list(found.class_of), found.unsplit)
        self.labels = np.array([label_of[name] for name in found.class_of.values()], np.int32)
        self.keep(np.flatnonzero(usable & (self.labels >= 0)))

    def labels_of(self, index: int) -> dict[str, object]:
        return dict(label=int(self.labels[index]))

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    def has_benchmark_classes(self) -> bool:
        return set(self.classes) == set(class_ids())

    def sightings(self) -> Sightings:
        return Sightings(np.arange(len(self)), self.labels)

    def extend(self, other: "ClassFolders") -> None:
        super().extend(other)
        self.labels = np.concatenate([self.labels, other.labels])

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.labels = self.labels[rows]
