"""The data set that each task's readers fill."""

import copy
import difflib
import hashlib
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from mmengine.dataset import BaseDataset, Compose
from mmengine.logging import print_log

from ..errors import FileError
from . import hold_out as holding_out
from .folders import NoSuchSplit, class_name
from .problems import Problems, few
from .repeats import Seen, radius_for
from .survey import SURVEY, survey
from .tree import Tree

MOST_UNREADABLE = 20  # in a row; more means that the disk has gone
MAX_CLASSES = 1_000_000
FEW_TO_VALIDATE = 30  # images
LEAST_TO_SPARE_ONE = 5  # training images of a class, before one is taken because validation has none
Step = Mapping[str, object] | Callable[..., object]  # of a pipeline: a transform, or its config
Data = TypeVar("Data", bound="LabelledImages")


class LabelledImages(BaseDataset):
    """One split of a folder of labelled images, read and checked on construction.

    Labels are matched to ``classes`` by name, never by position or id. Everything is held in a few arrays,
    which forked workers share; they would each copy a list of objects, just by counting references.

    Args:
        data_root: The folder.
        split: ``"train"``, ``"val"`` or ``"test"``.
        pipeline: MMEngine transforms.
        classes: The model's class names, in order. By default, those of the data.
        hold_out: In data with no validation split, keep a fifth of the training images for it. Otherwise both
            splits are all of them.
        named_only: Never take training images for the validation split.
        ignore: Files and folders to pass over: paths or patterns, relative to ``data_root``.
        skip_bad: Leave out the images whose files are refused.
        strict: Raise on a problem that cannot be mended. Either way, ``problems`` lists them all.
        lazy_init: Read nothing. MMDet's inferencer builds a data set so, only for its ``metainfo``.
    """

    LAYOUTS: str  # those that the reader knows, for error messages

    def __init__(
        self,
        data_root: str,
        split: str = "train",
        pipeline: Sequence[Step] = (),
        classes: Sequence[str] | None = None,
        hold_out: bool = True,
        named_only: bool = False,
        ignore: Sequence[str] = (),
        skip_bad: bool = False,
        strict: bool = True,
        lazy_init: bool = False,
    ) -> None:
        super().__init__(pipeline=list(pipeline), lazy_init=True, serialize_data=False, test_mode=split != "train")
        self.root, self.split, self.named_only = Path(data_root).expanduser().absolute(), split, named_only
        self.classes = [class_name(str(name)) for name in classes or ()]
        self.problems, self._unreadable = Problems(skip_bad), set[str]()
        self.paths, self.images = np.array([], np.bytes_), np.zeros(0, SURVEY)
        self.ignore = [ignore] if isinstance(ignore, str) else list(map(str, ignore))
        self.label_files = np.array([], np.bytes_)  # that were read
        self.absent = self.unsplit = False
        # What checkpoints without fingerprints know their split by: the file names, and each one's place from the end.
        self.names_digest, self.places = "", np.zeros(0, int)
        self._metainfo: dict[str, object] = {"classes": tuple(self.classes)}
        if lazy_init:
            return
        try:
            self._read_and_check()
        except FileError as error:
            self.absent = isinstance(error, NoSuchSplit)
            self.problems.error(error.file, error.cause)
        if self.unsplit and hold_out and len(self):
            self.keep(np.flatnonzero(self.hold_out(Seen(), radius_for(self.images)) != (split == "train")))
        self._metainfo["classes"] = tuple(self.classes)
        self._fully_initialized = True
        if strict:
            self.problems.raise_errors()

    def _read_and_check(self) -> None:
        if not self.root.is_dir():
            raise FileError(self.root.absolute(), f"no such folder. {self.expected_layouts()}")
        if len(set(self.classes)) < len(self.classes):
            raise FileError(self.root, f"the list of classes repeats a name: {few(self.classes)}")
        self.read(Tree(self.root, self.ignore))
        if not len(self) and not self.problems.errors:
            raise NoSuchSplit(self.root, f"the {self.split} split has no images")
        if self.split == "train" and not self.problems.errors and (counts := self.counts()).min(initial=1) == 0:
            unseen = [name for name, count in zip(self.classes, counts, strict=True) if not count]
            self.problems.note(self.root, f"these classes have no training labels: {few(unseen)}")

    def read(self, tree: Tree) -> None:
        """Fill ``classes`` and the labels, call ``take_images``, and report to ``problems``."""
        raise NotImplementedError

    @classmethod
    def format_in(cls, tree: Tree) -> str | None:
        """The name of the labels that it would read there, if there are any."""
        raise NotImplementedError

    def labels_of(self, index: int) -> dict[str, object]:
        """What the pipeline needs, besides the image's path."""
        raise NotImplementedError

    def counts(self) -> np.ndarray:
        """Usable labels of each class."""
        raise NotImplementedError

    def amounts(self, counted: str) -> dict[str, int]:
        """Its size, by unit. ``counted`` names what its labels are."""
        return {"images": len(self), counted: int(self.counts().sum()), "classes": len(self.classes)}

    def is_labelled(self) -> bool:
        """Whether it has labels to learn from or to score."""
        return bool(self.counts().any())

    def sightings(self) -> holding_out.Sightings:
        """Which classes each image shows."""
        raise NotImplementedError

    def extend(self: Data, other: Data) -> None:
        """Add the images of another split, which has the same classes."""
        self.paths = np.concatenate([self.paths, other.paths])
        self.images = np.concatenate([self.images, other.images])
        self.places = np.concatenate([self.places, other.places])

    def keep(self, rows: np.ndarray) -> None:
        """Narrow the data to these images, in this order. Arrays are replaced, so copies keep their own."""
        self.paths, self.images, self.places = self.paths[rows], self.images[rows], self.places[rows]

    def take_images(self, paths: Sequence[str], unsplit: bool) -> np.ndarray:
        """Survey the files, and return which can be read. ``unsplit`` says that there is no validation split."""
        if unsplit and self.named_only:
            raise NoSuchSplit(self.root, f"has no {self.split} split")
        self.unsplit = unsplit and self.split != "test"
        if self.unsplit:
            names = "\n".join(sorted(path.rpartition("/")[2] for path in paths))
            self.names_digest = hashlib.sha256(os.fsencode(names)).hexdigest()[:16]
        self.images = survey(paths, self.problems, f"{self.root.absolute()} {self.unsplit or self.split}")
        readable = self.images["size"][:, 0] > 0
        # A refused path may be of any length, and all would be stored at that length.
        self.paths = pack_paths([path if good else "" for path, good in zip(paths, readable, strict=True)])
        self.places = np.arange(len(paths))[::-1]
        return readable

    def hold_out(self, seen: Seen, radius: int, given: "LabelledImages | None" = None) -> np.ndarray:
        """Which images should validate, beside any ``given`` ones. None is one that the starting weights have seen."""
        count, scored = holding_out.usual_count(len(self)), np.zeros(0, int)
        if given is not None:
            enough = min(holding_out.usual_count(len(self) + len(given)), holding_out.ENOUGH_TO_CHOOSE_BY)
            count = enough - len(given) if self._is_too_few(len(given)) else 0
            scored = np.flatnonzero(given.counts())
        return holding_out.choose(
            self.paths, self.images, self.sightings(), seen.covers(self.images), radius, count, scored
        )

    def shortcoming_of(self, val: "LabelledImages") -> str | None:
        """Why a validation split needs some of these training images too, in words; or None if it does not."""
        if self._is_too_few(len(val)):
            return f"has only {len(val):,} validation images"
        images, labels = self.sightings()
        pairs = np.unique(images.astype(np.int64) * len(self.classes) + labels)
        can_spare = np.bincount(pairs % max(len(self.classes), 1), minlength=len(self.classes)) >= LEAST_TO_SPARE_ONE
        unscored = [self.classes[label] for label in np.flatnonzero(can_spare & (val.counts() == 0))]
        return f"has no validation image of {few(unscored)}" if unscored else None

    def _is_too_few(self, count: int) -> bool:
        """Whether so many validation images are far fewer than these training images could spare."""
        total = len(self) + count
        can_be_enough = count < holding_out.FEWEST_TO_CHOOSE_BY <= holding_out.usual_count(total)
        return can_be_enough or count < min(total // 10, FEW_TO_VALIDATE)

    def for_validation(self: Data, rows: np.ndarray, pipeline: Sequence[Step]) -> Data:
        """Some of these images, as a data set of their own."""
        part = copy.copy(self)
        part.split, part.test_mode, part.pipeline, part.problems = "val", True, Compose(pipeline), Problems()
        part.keep(rows)
        return part

    def __len__(self) -> int:
        return len(self.paths)

    def __deepcopy__(self, memo: dict[int, object]) -> "LabelledImages":
        return self  # a runner never changes it, and MMEngine copies a loader's config whole

    def __getitem__(self, index: int) -> dict[str, Any]:
        """A file that was damaged after the checks is named, and the next one comes marked with ``is_substitute``."""
        rows = [range(len(self))[index], *((index + step) % len(self) for step in range(1, MOST_UNREADABLE))]
        for attempt, row in enumerate(rows):
            try:
                sample = super().__getitem__(row)
            except FileError as error:
                if error.file not in self._unreadable:
                    self._unreadable.add(error.file)
                    print_log(f"Going on without {error}", "current", logging.WARNING)
                continue
            if attempt:
                sample["data_samples"].set_metainfo(dict(is_substitute=True))
            return sample
        raise FileError(self.root, f"{MOST_UNREADABLE} images in a row can no longer be read")

    def get_data_info(self, index: int) -> dict[str, object]:
        return dict(img_path=os.fsdecode(self.paths[index]), img_id=index, sample_idx=index, **self.labels_of(index))

    def class_settings(self) -> dict[str, Any]:
        """The arguments that make another split read and number its labels as this one does."""
        return dict(classes=self.classes)

    def expected_layouts(self) -> str:
        """Advice for an error message, which names the layouts that were looked for."""
        advice = ", or try --demo" if self.split == "train" else ""
        return f"Looked for {self.LAYOUTS}. Point --data-root at your data{advice}."

    def label_table(self, found: Sequence[str], source: str | Path) -> np.ndarray:
        """For each class name that the data has, its index in ``classes``, or -1."""
        found = [class_name(name) for name in found]
        if "" in found or len(found) > MAX_CLASSES:
            raise FileError(source, "has a class with no name" if "" in found else f"has over {MAX_CLASSES:,} classes")
        self.classes = self.classes or list(dict.fromkeys(found))
        index_of = {name: index for index, name in enumerate(self.classes)}
        unknown = [name for name in dict.fromkeys(found) if name not in index_of]
        by_spelling = {_spelling_key(name): name for name in unknown}
        # A validation set may well lack a class, but not have it under another spelling.
        missing = sorted(set(self.classes) - set(found))
        for name in [name for name in missing if self.split == "train" or _spelling_key(name) in by_spelling][:20]:
            nearest = by_spelling.get(_spelling_key(name)) or "".join(difflib.get_close_matches(name, found, 1, 0))
            self.problems.error(source, f"has no class {name!r}; the nearest is {nearest!r}")
        if found and not index_of.keys() & set(found):
            self.problems.error(
                source,
                f"has none of the model's classes ({few(self.classes)}); its {self.split} split has {few(found)}",
            )
        elif unknown:
            self.problems.note(source, f"classes that the model lacks are left out: {few(unknown)}")
        return np.array([index_of.get(name, -1) for name in found], np.int32)


def pack_paths(paths: Sequence[str]) -> np.ndarray:
    """The paths as one array of bytes, which forked workers can share."""
    return np.array([os.fsencode(path) for path in paths], np.bytes_)


def _spelling_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
