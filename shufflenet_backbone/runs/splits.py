"""The images to train on, and those to score, none of which the model has seen."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from mmengine import Config
from mmengine.registry import DATASETS, init_default_scope

from ..configs.parts import datasets_in
from ..configs.settings import Settings
from ..data.dataset import LabelledImages
from ..data.problems import few, with_its_folder
from ..data.repeats import Seen, radius_for
from ..tasks.task import Task

MOST_REPEATS_IN_A_BENCHMARK = 0.05
_FEW_REPEATS = 10  # images, which a small sample of a benchmark may have
_NO_ROWS = np.arange(0)
EarlierTraining = Callable[[LabelledImages], Seen]  # what the starting weights have seen, given the data in hand


class Splits(NamedTuple):
    """A run's training and validation data, and the record of all the pictures that its model will have seen."""

    train: LabelledImages
    val: LabelledImages | None
    seen: Seen

    def by_loader(self) -> dict[str, LabelledImages]:
        """Return the splits that exist, each by the name of its loader in a config."""
        if self.val is None:
            return dict(train_dataloader=self.train)
        return dict(train_dataloader=self.train, val_dataloader=self.val)

    def raise_errors(self) -> None:
        """Raise an ``InputError`` for the first split that has errors."""
        for data in self.by_loader().values():
            data.problems.raise_errors()

    def with_pipelines(self, config: Config) -> "Splits":
        """Return the same splits, each with its loader's pipeline from this config."""
        datasets = datasets_in(config)
        train = self.train.with_pipeline(datasets["train_dataloader"].get("pipeline", ()))
        if self.val is None:
            return self._replace(train=train)
        return self._replace(train=train, val=self.val.with_pipeline(datasets["val_dataloader"].get("pipeline", ())))


def read_split(task: Task, recipe: Config, settings: Settings, loader: str, **changes: object) -> LabelledImages | None:
    """Read all of a loader's data set, with no pipeline. Nothing is raised: its ``problems`` has what is wrong.

    Args:
        changes: Arguments of the data set, in place of the recipe's.

    Returns:
        None if the data set is not one of ours, and MMEngine is left to build it.
    """
    in_recipe = datasets_in(recipe).get(loader)
    if in_recipe is None or in_recipe["type"] != task.dataset.__name__:
        return None
    arguments = {**in_recipe, **settings.label_reading, "pipeline": (), "hold_out": False, "strict": False}
    arguments["classes"] = settings.classes or in_recipe.get("classes")
    init_default_scope(recipe.get("default_scope") or "mmengine")
    return DATASETS.build(arguments | settings.dataset_arguments() | changes)


def read_splits(
    task: Task,
    recipe: Config,
    settings: Settings,
    earlier: EarlierTraining = lambda data: Seen(),
    resuming: bool = False,
) -> Splits | None:
    """Read the training and validation data, and hold out training images where validation needs them.

    Returns:
        None if the training data is not ours to read. What is wrong is left in each split's ``problems``.
    """
    train = read_split(task, recipe, settings, "train_dataloader")
    if train is None:
        return None
    if train.unsplit and _validates_on_the_same_data(recipe):
        val: LabelledImages | None = train.for_validation(_NO_ROWS)
        why_hold_out = "has no validation split"
    else:
        val = read_split(task, recipe, settings, "val_dataloader", **train.class_settings())
        why_hold_out = "has no validation image left"
    if train.problems.errors or (val is not None and val.problems.errors):
        return Splits(train, val, Seen())

    division = _Division(train, earlier(train), resuming)
    if val is not None:
        is_benchmark = val.is_benchmark_split()
        if len(val):
            leave_out_seen(val, division.record(), is_benchmark)
        if not len(val):
            val = division.hold_out_all(val, why_hold_out)
        else:
            division.top_up(val, is_benchmark)
    seen = division.record()
    if division.trained_rows is not None:
        train.keep(division.trained_rows)
    _check_usable(train, "learn")
    if val is not None and not train.problems.errors:
        _check_usable(val, "score")
    return Splits(train, val, seen)


class _Division:
    """Which images of the training split are trained on, and which are held out to validate on.

    A resumed run keeps the division that it began with, or its scores could not be compared.
    """

    def __init__(self, train: LabelledImages, earlier: Seen, resuming: bool) -> None:
        self._train = train
        self._radius = radius_for(train.images)
        self.trained_rows: np.ndarray | None = None  # while this is None, they are all of them
        self._held_out_rows = _NO_ROWS
        if resuming and earlier.own:
            self._earlier = earlier
            self.trained_rows = _rows_of_run(train, earlier)
            self._held_out_rows = np.flatnonzero(earlier.was_held_out(train.images))
        else:
            self._earlier = earlier._replace(radius=self._radius)

    def record(self) -> Seen:
        """Return the record of all that the model will have seen, and of the images that are held out."""
        images = self._train.images
        trained_on = images if self.trained_rows is None else images[self.trained_rows]
        seen = Seen.of(trained_on, self._earlier.radius).including(self._earlier)
        return seen._replace(held_out=images["digest"][self._held_out_rows])

    def hold_out_all(self, empty_val: LabelledImages, reason: str) -> LabelledImages:
        """Return a validation split that is made of training images, in place of one that has none."""
        train = self._train
        if self.trained_rows is None:
            self._choose(given=None)
        elif not len(self._held_out_rows):
            self._held_out_rows = np.setdiff1d(np.arange(len(train)), self.trained_rows)
        val = train.for_validation(self._held_out_rows)
        val.problems += empty_val.problems
        val.problems.note(train.root, f"{reason}, so {len(val):,} of its {len(train):,} images are held out for that")
        leave_out_seen(val, self.record())
        return val

    def top_up(self, val: LabelledImages, is_benchmark: bool) -> None:
        """Add training images to a validation split that is too small, or that lacks a class."""
        # A split with no label at all is a mistake, and more images would only hide that.
        has_labels = val.counts().any() or not val.classes
        shortcoming = self._train.shortcoming_of(val) if has_labels and not is_benchmark else None
        if shortcoming and self.trained_rows is None:
            self._choose(given=val)
        if not len(self._held_out_rows):
            return
        spared = self._train.for_validation(self._held_out_rows)
        leave_out_seen(spared, self.record())
        if len(spared):
            val.extend(spared)
            reason = shortcoming or "had too few validation images when the run began"
            val.problems.note(spared.root, f"{reason}, so {len(spared):,} training images are held out as well")

    def _choose(self, given: LabelledImages | None) -> None:
        is_held_out = self._train.hold_out(self._earlier, self._radius, given)
        self.trained_rows = np.flatnonzero(~is_held_out)
        self._held_out_rows = np.flatnonzero(is_held_out)


def leave_out_seen(data: LabelledImages, seen: Seen, is_benchmark: bool = False) -> None:
    """Keep only the images that neither are nor repeat training images, and only one of any identical files.

    A public benchmark has a few such images, and papers score them. So it stays whole, unless it was trained on.
    """
    is_seen = seen.covers(data.images)
    usual_repeats = max(MOST_REPEATS_IN_A_BENCHMARK * len(data), min(len(data) / 2, _FEW_REPEATS))
    if is_benchmark and is_seen.sum() <= usual_repeats:
        if is_seen.any():
            cause = f"{is_seen.sum():,} of {len(data):,} images repeat training images"
            data.problems.note(data.root, f"{cause}. They are scored all the same, as in published figures")
        return
    reason = "show identities that were trained on" if len(seen.subjects) else "repeat training images"
    _leave_out(data, is_seen, reason)

    is_a_copy = np.ones(len(data), bool)
    _, first_rows = np.unique(data.images["digest"], return_index=True)
    is_a_copy[first_rows] = False
    _leave_out(data, is_a_copy, "are copies of others there")


def _leave_out(data: LabelledImages, is_marked: np.ndarray, reason: str) -> None:
    if not is_marked.any():
        return
    names = few([with_its_folder(path.decode(errors="replace")) for path in data.paths[is_marked][:9]])
    data.problems.note(data.root, f"{is_marked.sum():,} of {len(data):,} images {reason}, and are not scored: {names}")
    data.keep(np.flatnonzero(~is_marked))


def _validates_on_the_same_data(recipe: Config) -> bool:
    """Return whether the validation loader asks for the ``val`` split of the files that training reads."""
    datasets = datasets_in(recipe)
    val = datasets.get("val_dataloader")
    if val is None or val.get("split") != "val":
        return False
    locating = "type", "data_root", "ann_file", "format"
    return all(datasets["train_dataloader"].get(key) == val.get(key) for key in locating)


def _rows_of_run(data: LabelledImages, seen: Seen) -> np.ndarray:
    """Return the images that the run began with. Its schedule needs as many, so some repeat for any that have gone."""
    rows = np.flatnonzero(np.isin(data.images["digest"], seen.prints["digest"][: seen.own]))
    if 2 * len(rows) < seen.own:
        cause = f"has only {len(rows):,} of the {seen.own:,} images of the run to resume"
        data.problems.error(data.root, f"{cause}; to train on this data, start a new run with --load-from")
        return rows
    if len(rows) < seen.own:
        data.problems.note(data.root, f"{seen.own - len(rows):,} of the run's images have gone or changed")
    newcomers = len(data) - len(rows) - seen.was_held_out(data.images).sum()
    if newcomers > 0 and (len(seen.held_out) or not data.unsplit):
        data.problems.note(data.root, f"{newcomers:,} images came after the run began, and are left out")
    return np.resize(rows, seen.own)


def _check_usable(data: LabelledImages, purpose: str) -> None:
    labelled = [name for name, count in zip(data.classes, data.counts(), strict=True) if count]
    if not len(data):
        cause = "has nothing to score, since every image is or repeats a training image; add new ones"
        data.problems.error(data.root, cause)
    elif data.HAS_CLASSES and len(labelled) < data.FEWEST_CLASSES:
        contents = f"only the class {labelled[0]!r}" if labelled else "no labels"
        data.problems.error(data.root, f"the {data.split} split has {contents}, so there is nothing to {purpose}")
