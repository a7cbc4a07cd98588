"""The images to train on, and those to score, none of which the model has seen."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from mmengine import Config

from ..configs.parts import datasets_in
from ..data.dataset import LabelledImages
from ..data.problems import few, with_its_folder
from ..data.repeats import Seen, radius_for
from ..tasks.task import Task
from .data import read_split

MOST_REPEATS_IN_A_BENCHMARK = 0.05
EarlierTraining = Callable[[LabelledImages], Seen]  # given the data in hand


class Splits(NamedTuple):
    """A run's training and validation data, and the record of all the pictures that its model will have seen."""

    train: LabelledImages
    val: LabelledImages | None
    seen: Seen

    def by_loader(self) -> dict[str, LabelledImages]:
        """The splits that exist, each by the name of its loader in a config."""
        return dict(train_dataloader=self.train) | ({} if self.val is None else dict(val_dataloader=self.val))

    def raise_errors(self) -> None:
        """Raise an ``InputError`` for the first split that has errors."""
        for data in self.by_loader().values():
            data.problems.raise_errors()


def read_splits(
    config: Config,
    task: Task,
    classes: Sequence[str] | None,
    earlier: EarlierTraining = lambda data: Seen(),
    resuming: bool = False,
) -> Splits | None:
    """None where the training data is not ours to read. What is wrong is left in each split's ``problems``."""
    if (train := read_split(config, task, "train_dataloader", classes)) is None:
        return None
    options = datasets_in(config)
    shared = train.unsplit and _same_source(options["train_dataloader"], options.get("val_dataloader"))
    val = None if shared else read_split(config, task, "val_dataloader", **train.class_settings())
    if train.problems.errors or (val is not None and val.problems.errors):
        return Splits(train, train.for_validation(np.arange(0), []) if shared else val, Seen())

    radius, inherited = radius_for(train.images), earlier(train)
    inherited = inherited._replace(radius=inherited.radius if resuming and inherited.own else radius)
    rows = _rows_of_run(train, inherited) if resuming and inherited.own else None

    def record() -> Seen:
        images = train.images if rows is None else train.images[rows]
        return Seen.of(images, inherited.radius).including(inherited)

    is_benchmark = val is not None and task.is_benchmark_split(val)
    if val is not None:
        leave_out_seen(val, record(), is_benchmark)
    # A resumed run validates on what it did before, or its scores could not be compared.
    held_out = np.flatnonzero(inherited.was_held_out(train.images)) if resuming else np.arange(0)
    if shared or (val is not None and not len(val)):
        rows = np.flatnonzero(~train.hold_out(inherited, radius)) if rows is None else rows
        held_out = held_out if len(held_out) else np.setdiff1d(np.arange(len(train)), rows)
        reason = "has no validation split" if val is None else "has no validation image left"
        notes = [] if val is None else val.problems
        val = train.for_validation(held_out, options["val_dataloader"]["pipeline"])
        val.problems += notes
        val.problems.note(train.root, f"{reason}, so {len(val):,} of its {len(train):,} images are held out for that")
        leave_out_seen(val, record())
    elif val is not None:
        # A split with no label at all is a mistake, and more images would only hide that.
        may_top_up = not is_benchmark and (val.counts().any() or not val.classes)
        shortcoming = train.shortcoming_of(val) if may_top_up else None
        if shortcoming and rows is None:
            is_held_out = train.hold_out(inherited, radius, val)
            rows, held_out = np.flatnonzero(~is_held_out), np.flatnonzero(is_held_out)
        if len(held_out):
            reason = shortcoming or "had too few validation images when the run began"
            _top_up(val, train.for_validation(held_out, []), record(), reason)
    seen = record()._replace(held_out=train.images["digest"][held_out])
    if rows is not None:
        train.keep(rows)
    _check_classes(train, task, "learn")
    if val is not None and not train.problems.errors:
        _check_classes(val, task, "score")
    return Splits(train, val, seen)


def leave_out_seen(data: LabelledImages, seen: Seen, is_benchmark: bool = False) -> None:
    """Keep only the images that are not, and do not repeat, training images; and of identical files, one.

    A public benchmark has a few such images, and papers score them. So it stays whole, unless it was trained on.
    """
    is_seen = seen.covers(data.images)
    if is_benchmark and is_seen.sum() <= max(MOST_REPEATS_IN_A_BENCHMARK * len(data), min(len(data) / 2, 10)):
        if is_seen.any():
            cause = f"{is_seen.sum():,} of {len(data):,} images repeat training images"
            data.problems.note(data.root, f"{cause}. They are scored all the same, as in published figures")
        return

    def leave_out(marked: np.ndarray, reason: str) -> None:
        if marked.any():
            names = few([with_its_folder(path.decode(errors="replace")) for path in data.paths[marked][:9]])
            data.problems.note(
                data.root, f"{marked.sum():,} of {len(data):,} images {reason}, and are not scored: {names}"
            )
            data.keep(np.flatnonzero(~marked))

    leave_out(
        is_seen,
        "show identities that were trained on" if len(seen.subjects) else "repeat training images",
    )
    firsts = np.unique(data.images["digest"], return_index=True)[1]
    leave_out(~np.isin(np.arange(len(data)), firsts), "are copies of others there")


def _top_up(val: LabelledImages, spared: LabelledImages, seen: Seen, reason: str) -> None:
    """Add the spared training images to the validation split, except those that repeat images still trained on."""
    leave_out_seen(spared, seen)
    if len(spared):
        val.extend(spared)
        val.problems.note(spared.root, f"{reason}, so {len(spared):,} training images are held out as well")


def _same_source(train: dict[str, object], val: dict[str, object] | None) -> bool:
    keys = "type", "data_root", "ann_file", "format"
    return val is not None and val.get("split") == "val" and all(train.get(key) == val.get(key) for key in keys)


def _rows_of_run(data: LabelledImages, seen: Seen) -> np.ndarray:
    """The images that the run began with. Its schedule needs as many, so some stand in for any that have gone."""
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


def _check_classes(data: LabelledImages, task: Task, purpose: str) -> None:
    labelled = [name for name, count in zip(data.classes, data.counts(), strict=True) if count]
    if not len(data):
        data.problems.error(
            data.root, "has nothing to score, since every image is or repeats a training image; add new ones"
        )
    elif len(labelled) < task.least_classes:
        has = f"only the class {labelled[0]!r}" if labelled else "no labels"
        data.problems.error(data.root, f"the {data.split} split has {has}, so there is nothing to {purpose}")
