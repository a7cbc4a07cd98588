"""The data set that each task's readers fill."""

import copy
import difflib
import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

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
_MOST_REPORTED = 20  # missing classes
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

    LAYOUTS: ClassVar[str]  # those that the reader knows, for error messages
    HAS_CLASSES: ClassVar[bool] = True
    FEWEST_CLASSES: ClassVar[int] = 2  # with fewer, a model that ignores the image scores full marks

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
        self.root = Path(data_root).expanduser().absolute()
        self.split = split
        self.named_only = named_only
        self.classes = [class_name(str(name)) for name in classes or ()]
        self.ignore = [ignore] if isinstance(ignore, str) else list(map(str, ignore))
        self.problems = Problems(skip_bad)
        self.paths = np.array([], np.bytes_)
        self.images = np.zeros(0, SURVEY)
        self.label_files = np.array([], np.bytes_)  # that were read
        self.absent = False  # the data has no such split
        self.unsplit = False  # the data has no validation split, so these are all its images
        self._unreadable: set[str] = set()
        self._metainfo: dict[str, object] = {"classes": tuple(self.classes)}
        if lazy_init:
            return

        try:
            self._read_and_check()
        except FileError as error:
            self.absent = isinstance(error, NoSuchSplit)
            self.problems.error(error.file, error.cause)
        if self.unsplit and hold_out and len(self):
            is_held_out = self.hold_out(Seen(), radius_for(self.images))
            self.keep(np.flatnonzero(~is_held_out if split == "train" else is_held_out))
        self._metainfo["classes"] = tuple(self.classes)
        self._fully_initialized = True
        if strict:
            self.problems.raise_errors()

    def _read_and_check(self) -> None:
        if not self.root.is_dir():
            raise FileError(self.root, f"no such folder. {self.expected_layouts()}")
        if len(set(self.classes)) < len(self.classes):
            raise FileError(self.root, f"the list of classes repeats a name: {few(self.classes)}")
        self.read(Tree(self.root, self.ignore))
        if self.problems.errors:
            return
        if not len(self):
            raise NoSuchSplit(self.root, f"the {self.split} split has no images")
        if self.split != "train":
            return
        unlabelled = [name for name, count in zip(self.classes, self.counts(), strict=True) if not count]
        if unlabelled:
            self.problems.note(self.root, f"these classes have no training labels: {few(unlabelled)}")

    def read(self, tree: Tree) -> None:
        """Fill ``classes`` and the labels, call ``take_images``, and report to ``problems``."""
        raise NotImplementedError

    @classmethod
    def format_in(cls, tree: Tree) -> str | None:
        """Return the name of the labels that it would read in this tree, or None if there are none."""
        raise NotImplementedError

    def labels_of(self, index: int) -> dict[str, object]:
        """Return what the pipeline needs of an image, besides its path."""
        raise NotImplementedError

    def counts(self) -> np.ndarray:
        """Count the usable labels of each class."""
        raise NotImplementedError

    def amounts(self, counted: str) -> dict[str, int]:
        """Return the split's size in each unit. ``counted`` is the plural noun for its labels."""
        return {"images": len(self), counted: int(self.counts().sum()), "classes": len(self.classes)}

    def is_labelled(self) -> bool:
        """Return whether it has labels to learn from or to score."""
        return bool(self.counts().any())

    def sightings(self) -> holding_out.Sightings:
        """Return which classes each image shows."""
        raise NotImplementedError

    def has_benchmark_classes(self) -> bool:
        """Return whether its classes are those of the task's public set, whose published recipe must stay as it is."""
        return False

    def is_benchmark_split(self) -> bool:
        """Return whether these are that public set's own validation or test images, which papers score whole."""
        return self.has_benchmark_classes() and not self.unsplit and self.split != "train"

    def extend(self: Data, other: Data) -> None:
        """Add the images of another split, which has the same classes."""
        self.paths = np.concatenate([self.paths, other.paths])
        self.images = np.concatenate([self.images, other.images])

    def keep(self, rows: np.ndarray) -> None:
        """Narrow the data to these images, in this order. Arrays are replaced, so copies keep their own."""
        self.paths = self.paths[rows]
        self.images = self.images[rows]

    def take_images(self, paths: Sequence[str], unsplit: bool) -> np.ndarray:
        """Survey the files, and return which can be read. ``unsplit`` says that there is no validation split."""
        if unsplit and self.named_only:
            raise NoSuchSplit(self.root, f"has no {self.split} split")
        self.unsplit = unsplit and self.split != "test"
        cache_key = f"{self.root} {self.unsplit or self.split}"  # unsplit data is the same for either split
        self.images = survey(paths, self.problems, cache_key)
        readable = self.images["size"][:, 0] > 0
        # A refused path may be of any length, and all would be stored at that length.
        self.paths = pack_paths([path if good else "" for path, good in zip(paths, readable, strict=True)])
        return readable

    def hold_out(self, seen: Seen, radius: int, given: "LabelledImages | None" = None) -> np.ndarray:
        """Return which images should validate, beside any ``given`` ones. Those already ``seen`` stay in training."""
        count = holding_out.usual_count(len(self))
        scored = np.zeros(0, int)
        if given is not None:
            enough = min(holding_out.usual_count(len(self) + len(given)), holding_out.ENOUGH_TO_CHOOSE_BY)
            count = enough - len(given) if self._is_too_few(len(given)) else 0
            scored = np.flatnonzero(given.counts())
        is_seen = seen.covers(self.images)
        return holding_out.choose(self.paths, self.images, self.sightings(), is_seen, radius, count, scored)

    def shortcoming_of(self, val: "LabelledImages") -> str | None:
        """Say why a validation split needs some of these training images too, or return None if it does not."""
        if self._is_too_few(len(val)):
            return f"has only {len(val):,} validation images"
        images, labels = self.sightings()
        class_count = max(len(self.classes), 1)
        distinct_sightings = np.unique(images.astype(np.int64) * class_count + labels)
        images_of_class = np.bincount(distinct_sightings % class_count, minlength=len(self.classes))
        is_missed = (images_of_class >= LEAST_TO_SPARE_ONE) & (val.counts() == 0)
        unscored = [self.classes[label] for label in np.flatnonzero(is_missed)]
        return f"has no validation image of {few(unscored)}" if unscored else None

    def _is_too_few(self, count: int) -> bool:
        """Return whether so many validation images are far fewer than these training images could spare."""
        total = len(self) + count
        can_be_enough = count < holding_out.FEWEST_TO_CHOOSE_BY <= holding_out.usual_count(total)
        return can_be_enough or count < min(total // 10, FEW_TO_VALIDATE)

    def for_validation(self: Data, rows: np.ndarray) -> Data:
        """Return some of these images as a validation split of their own."""
        part = copy.copy(self)
        part.split = "val"
        part.test_mode = True
        part.problems = Problems()
        part.keep(rows)
        return part

    def with_pipeline(self: Data, pipeline: Sequence[Step]) -> Data:
        """Return the same images and labels, with this pipeline. A run decides its pipelines from its data."""
        prepared = copy.copy(self)
        prepared.pipeline = Compose(pipeline)
        return prepared

    def __len__(self) -> int:
        return len(self.paths)

    def __deepcopy__(self, memo: dict[int, object]) -> "LabelledImages":
        return self  # a runner never changes it, and MMEngine copies a loader's config whole

    def __getitem__(self, index: int) -> dict[str, Any]:
        """Return an image's sample. If its file was damaged after the checks, the next image takes its place."""
        first_row = range(len(self))[index]
        for attempt in range(MOST_UNREADABLE):
            row = (first_row + attempt) % len(self)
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
        """Return the arguments that make another split read and number its labels as this one does."""
        return dict(classes=self.classes)

    def expected_layouts(self) -> str:
        """Return advice for an error message, which names the layouts that were looked for."""
        advice = ", or try --demo" if self.split == "train" else ""
        return f"Looked for {self.LAYOUTS}. Point --data-root at your data{advice}."

    def label_table(self, found: Sequence[str], source: str | Path) -> np.ndarray:
        """Return the index in ``classes`` of each class name that the data has, or -1 where the model lacks it."""
        names = [class_name(name) for name in found]
        if "" in names:
            raise FileError(source, "has a class with no name")
        if len(names) > MAX_CLASSES:
            raise FileError(source, f"has over {MAX_CLASSES:,} classes")
        self.classes = self.classes or list(dict.fromkeys(names))
        index_of = {name: index for index, name in enumerate(self.classes)}
        unknown = [name for name in dict.fromkeys(names) if name not in index_of]
        self._check_none_is_missing(names, unknown, source)
        if names and not index_of.keys() & set(names):
            cause = f"has none of the model's classes ({few(self.classes)}); its {self.split} split has {few(names)}"
            self.problems.error(source, cause)
        elif unknown:
            self.problems.note(source, f"classes that the model lacks are left out: {few(unknown)}")
        return np.array([index_of.get(name, -1) for name in names], np.int32)

    def _check_none_is_missing(self, names: Sequence[str], unknown: Sequence[str], source: str | Path) -> None:
        """Report the model's classes that the data lacks. Validation may lack one, but not have it misspelt."""
        by_spelling = {_spelling_key(name): name for name in unknown}
        missing = sorted(set(self.classes) - set(names))
        if self.split != "train":
            missing = [name for name in missing if _spelling_key(name) in by_spelling]
        for name in missing[:_MOST_REPORTED]:
            nearest = by_spelling.get(_spelling_key(name)) or "".join(difflib.get_close_matches(name, names, 1, 0))
            self.problems.error(source, f"has no class {name!r}; the nearest is {nearest!r}")


def pack_paths(paths: Sequence[str]) -> np.ndarray:
    """Return the paths as one array of bytes, which forked workers can share."""
    return np.array([os.fsencode(path) for path in paths], np.bytes_)


def _spelling_key(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())
