"""The images that ``test`` scores, none of which the model has been trained on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..data.dataset import LabelledImages
from ..data.repeats import Seen
from ..errors import InputError
from ..inference.trained import Trained
from ..inference.training_data import seen_by
from .splits import leave_out_seen, read_split

_ADVICE = "score every image with --score-seen"
_Reader = Callable[..., LabelledImages | None]  # takes arguments of the data set


def images_to_score(trained: Trained, split: str | None, score_seen: bool, needs_labels: bool) -> LabelledImages | None:
    """Read the split to score, with no pipeline, and leave out the images that would flatter the model.

    Args:
        split: The split that the user asked for. By default, the one that training validated on.
        score_seen: Keep the images that the model was trained on too.
        needs_labels: Whether a split without labels is an error. Results for a benchmark's server need none.

    Returns:
        None if the data set is not one of ours, and MMEngine is left to build it.
    """
    read = partial(read_split, trained.task, trained.config, trained.settings, "test_dataloader")
    data = read(split=split) if split else _usual_split(read)
    if data is None:
        return None
    data.problems.raise_errors()
    was_labelled = data.is_labelled()
    if not score_seen:
        if split == "train":
            _keep_those_trained_on(data, trained)
        else:
            _keep_those_unseen(data, trained, read, may_add_held_out=split is None)

    if needs_labels and not data.is_labelled():
        if was_labelled:
            cause = f"has too few labelled images to score, besides those that {trained.path} was trained on"
            raise InputError(f"{data.root}: {cause}. Give new images, or {_ADVICE}")
        raise InputError(f"{data.root}: the {data.split} split has no labels, so there is nothing to score")
    return data


def _usual_split(read: _Reader) -> LabelledImages | None:
    """Return the validation split; or else a test split that has labels; or else all the images."""
    val = read(named_only=True)
    if val is None or not val.absent:
        return val
    test = read(split="test")
    assert test is not None
    is_readable = all(error.skippable for error in test.problems.errors)
    if not (is_readable and test.is_labelled()):
        return read()
    test.problems.note(test.root, "has no validation split, so its test split is scored")
    return test


def _keep_those_unseen(data: LabelledImages, trained: Trained, read: _Reader, may_add_held_out: bool) -> None:
    seen = seen_by(trained.meta, trained.path, data, _ADVICE)
    if data.unsplit and seen.was_held_out(data.images).any():
        _leave_out_own_training_images(data, seen)
    leave_out_seen(data, seen, data.is_benchmark_split())
    was_topped_up = len(seen.held_out) > 0 and data.split == "val"
    if may_add_held_out and not data.unsplit and (was_topped_up or not len(data)):
        train = read(split="train")
        if train and not train.problems.errors:
            _add_held_out(data, train, seen)
    if not len(data):
        cause = f"has nothing to score, since every image is or repeats one that {trained.path} was trained on"
        raise InputError(f"{data.root}: {cause}. Give new images, or {_ADVICE}")


def _leave_out_own_training_images(data: LabelledImages, seen: Seen) -> None:
    """Take the files that the run trained on out of its own data. They are no surprise, so they are not named."""
    is_trained_on = np.isin(data.images["digest"], seen.prints["digest"])
    cause = f"has no validation split, so the {(~is_trained_on).sum():,} images that were not trained on are used"
    data.problems.note(data.root, cause)
    data.keep(np.flatnonzero(~is_trained_on))


def _add_held_out(val: LabelledImages, train: LabelledImages, seen: Seen) -> None:
    """Add the training split's images that the run validated on, because its validation split was not enough."""
    if len(val):  # otherwise any image that it has not seen will do
        train.keep(np.flatnonzero(seen.was_held_out(train.images)))
    leave_out_seen(train, seen)
    if len(train):
        val.extend(train)
        val.problems.note(val.root, f"{len(train):,} training images that the run held out are scored as well")


def _keep_those_trained_on(data: LabelledImages, trained: Trained) -> None:
    """Leave out of a training split the images that the run held out. Data that the run never saw stays whole."""
    seen = Seen.load(trained.meta) or Seen()
    is_trained_on = np.isin(data.images["digest"], seen.prints["digest"])
    is_its_data = 2 * is_trained_on.sum() >= min(len(data), seen.own or len(data))
    if is_its_data and not is_trained_on.all():
        data.problems.note(data.root, f"{(~is_trained_on).sum():,} images were not trained on, and are left out")
        data.keep(np.flatnonzero(is_trained_on))
