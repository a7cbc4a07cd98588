"""The data set that each task's readers fill."""

import difflib
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.dist import is_main_process
from tqdm import tqdm

from ..errors import FileError
from .folders import clean_name
from .problems import Problems

HOLD_OUT_EVERY = 5
Item = TypeVar("Item")


class LabelledImages(BaseDataset):
    """One split of a folder of labelled images, read and checked on construction.

    Labels are matched to ``classes`` by name, never by position or id. Everything is held in a few arrays,
    which forked workers share; they would each copy a list of objects, just by counting references.

    Args:
        data_root: The folder.
        split: ``"train"``, ``"val"`` or ``"test"``.
        pipeline: MMEngine transforms.
        classes: The model's class names, in order. By default, those of the data.
        hold_out: In data that comes with no splits, keep every fifth image for validation. Otherwise each
            split is the whole of it. Given an ``unsplit_digest``, only the data that has it is shared out.
        strict: Raise on a problem that cannot be mended. Either way, ``problems`` lists them all.
        lazy_init: Read nothing. MMDet's inferencer builds a data set so, only for its ``metainfo``.
    """

    LAYOUTS: str  # those that the reader knows, for error messages

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        pipeline: Sequence[Any] = (),
        classes: Sequence[str] | None = None,
        hold_out: bool | str = True,
        strict: bool = True,
        lazy_init: bool = False,
    ) -> None:
        super().__init__(pipeline=list(pipeline), lazy_init=True, serialize_data=False, test_mode=split != "train")
        self.root, self.split, self.hold_out = Path(data_root).expanduser(), split, hold_out
        self.classes = [clean_name(str(name)) for name in classes or ()]
        self.problems, self.unsplit_digest = Problems(), ""
        self.paths = np.array([], np.bytes_)
        self._metainfo = {"classes": tuple(self.classes)}
        if lazy_init:
            return
        with self.problems.collected():
            if not self.root.is_dir():
                raise FileError(self.root.absolute(), f"no such folder. {self.expected_layouts()}")
            if len(set(self.classes)) < len(self.classes):
                raise FileError(self.root, f"the list of classes repeats a name: {self.classes}")
            self.read()
            if not len(self) and not self.problems.errors:
                raise FileError(self.root, f"the {split} split has no images")
            if split == "train" and not self.problems.errors and (counts := self.counts()).min() == 0:
                unseen = [name for name, count in zip(self.classes, counts, strict=True) if not count]
                self.problems.note(self.root, f"these classes have no training labels: {_few(unseen)}")
        self._metainfo["classes"] = tuple(self.classes)
        self._fully_initialized = True
        if strict:
            self.problems.raise_errors()

    def read(self) -> None:
        """Fill ``classes``, ``paths`` and the labels, and report to ``problems``."""
        raise NotImplementedError

    def labels_of(self, index: int) -> dict[str, Any]:
        """What the pipeline needs, besides the image's path."""
        raise NotImplementedError

    def counts(self) -> np.ndarray:
        """Usable labels of each class."""
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self.paths)

    def __deepcopy__(self, memo: dict[int, Any]) -> "LabelledImages":
        return self  # it never changes, and MMEngine copies a loader's config whole

    def get_data_info(self, index: int) -> dict[str, Any]:
        return dict(img_path=os.fsdecode(self.paths[index]), img_id=index, sample_idx=index, **self.labels_of(index))

    def class_settings(self) -> dict[str, Any]:
        """The arguments that make another split number its classes as this one does."""
        return dict(classes=self.classes)

    def expected_layouts(self) -> str:
        advice = ", or try --demo" if self.split == "train" else ""
        return f"Looked for {self.LAYOUTS.replace('train', self.split)}. Point --data-root at your data{advice}."

    def share_of_unsplit(self, images: Sequence[str]) -> np.ndarray:
        """Which of the images belong to this split, when the data has no splits of its own."""
        names, count = "\n".join(sorted(image.rpartition("/")[2] for image in images)), len(images)
        self.unsplit_digest = hashlib.sha256(os.fsencode(names)).hexdigest()[:16]
        if self.hold_out not in (True, self.unsplit_digest):
            return np.arange(count)
        self.problems.note(self.root, f"has no validation split, so one image in {HOLD_OUT_EVERY} serves as that")
        held_out = np.arange(count)[::-1] % HOLD_OUT_EVERY == 0
        return np.flatnonzero(held_out != (self.split == "train"))

    def label_table(self, found: Sequence[str], source: str | Path) -> np.ndarray:
        """For each class name that the data has, its index in ``classes``, or -1."""
        found = [clean_name(name) for name in found]
        self.classes = self.classes or list(dict.fromkeys(found))
        index_of = {name: index for index, name in enumerate(self.classes)}
        unknown = [name for name in dict.fromkeys(found) if name not in index_of]
        by_letters = {_letters(name): name for name in unknown}
        for name in sorted(set(self.classes) - set(found)):
            # A validation set may well lack a class, but not have it under another spelling.
            if self.split == "train" or _letters(name) in by_letters:
                nearest = by_letters.get(_letters(name)) or "".join(difflib.get_close_matches(name, found, 1, 0))
                self.problems.error(source, f"has no class {name!r}; the nearest is {nearest!r}")
        if found and not index_of.keys() & set(found):
            self.problems.error(source, f"has none of the model's classes: {_few(found)}, not {_few(self.classes)}")
        elif unknown:
            self.problems.note(source, f"classes that the model lacks are left out: {_few(unknown)}")
        return np.array([index_of.get(name, -1) for name in found], np.int32)

    def checking(self, items: Iterable[Item], total: int) -> Iterable[Item]:
        hidden = None if is_main_process() else True
        return tqdm(items, f"Checking {self.split}", total, leave=False, delay=2, disable=hidden)


def pack_paths(paths: Iterable[str | Path]) -> np.ndarray:
    return np.array([os.fsencode(path) for path in paths], np.bytes_)


def _letters(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


def _few(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
