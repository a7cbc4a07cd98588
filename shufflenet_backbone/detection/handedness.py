"""Whether a detector may be trained on mirrored images. Mirroring turns left into right, and b into d."""

import os
import re
from typing import NamedTuple

import cv2
import numpy as np

from shufflenet_runtime.images.reading import decode

from .dataset import BoxData

HANDED_WORDS = {
    *("l", "r", "lh", "rh", "mirror", "mirrored"),
    *("clockwise", "anticlockwise", "counterclockwise", "cw", "ccw"),
    *("east", "west", "eastbound", "westbound", "northeast", "northwest", "southeast", "southwest"),
}
SIDES = ("left", "right")  # which also count as part of a word, as in ``turnleft``
NOT_SIDES = {"upright", "bright", "copyright", "cleft", "leftover", "leftovers"}

MOST_IMAGES = 300
MOST_OBJECTS = 3000
FEWEST_OF_A_CLASS = 20
MOST_OF_A_CLASS = 300
THUMBNAIL_SIDE = 16

# By chance, mirroring makes half of a class's objects less like the rest. Light from one side makes it two thirds.
MOST_MADE_LESS_ALIKE = 0.85
MOST_SWAPPED = 0.15


class _Objects(NamedTuple):
    """A sample of a data set's objects. Each array has an entry for each object."""

    images: np.ndarray  # the index of the object's image
    labels: np.ndarray
    thumbnails: np.ndarray


def reason_not_to_mirror(data: BoxData) -> str | None:
    """Return why mirroring an image might make its labels false, or None if the data shows that it is safe.

    No class's name may speak of a side, no class may look unlike itself in a mirror, as F does, and no two classes
    may look like each other there, as b and d do. Each class needs enough objects to show that.

    Args:
        data: The training split.
    """
    for name in data.classes:
        if is_handed_name(name):
            return f"the class {name!r} may depend on left and right"
    objects = _sample_objects(data)
    sampled_counts = np.bincount(objects.labels, minlength=len(data.classes))
    for name, total, sampled in zip(data.classes, data.counts(), sampled_counts, strict=True):
        if total and sampled < FEWEST_OF_A_CLASS:
            return f"{name!r} has too few objects to tell whether that is safe"
    plain = _likeness(objects.thumbnails, objects)
    mirrored = _likeness(objects.thumbnails[:, :, ::-1], objects)
    if _changes_a_class(objects.labels, plain, mirrored):
        return "some class looks different in a mirror"
    if _swaps_classes(objects.labels, plain, mirrored):
        return "two classes look like each other in a mirror"
    return None


def is_handed_name(name: str) -> bool:
    """Return whether a class's name is a single character, or has a word for a side or a direction.

    ``left_hand``, ``LeftHand`` and ``turnleft`` are handed, while ``upright`` is not.

    Args:
        name: The name of a class.
    """
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    words = re.split(r"[\W\d_]+", spaced.lower())
    has_side = any(side in word for word in set(words) - NOT_SIDES for side in SIDES)
    return len(name) == 1 or has_side or not HANDED_WORDS.isdisjoint(words)


def _changes_a_class(labels: np.ndarray, plain: np.ndarray, mirrored: np.ndarray) -> bool:
    """Return whether mirroring makes nearly all of some class's objects less like their best match in that class."""
    same_class = labels[:, None] == labels
    best_plain = np.where(same_class, plain, -1).max(axis=1)
    best_mirrored = np.where(same_class, mirrored, -1).max(axis=1)
    is_less_alike = best_mirrored <= best_plain
    return any(is_less_alike[labels == label].mean() >= MOST_MADE_LESS_ALIKE for label in np.unique(labels))


def _swaps_classes(labels: np.ndarray, plain: np.ndarray, mirrored: np.ndarray) -> bool:
    """Return whether mirroring makes two classes pass for each other. That shows even on a cluttered background."""
    new_mistakes = _confusion(labels, mirrored) - _confusion(labels, plain)
    np.fill_diagonal(new_mistakes, 0)
    both_ways = np.minimum(new_mistakes, new_mistakes.T)  # other mistakes go one way, or are scattered
    return bool(both_ways.max() >= MOST_SWAPPED)


def _confusion(labels: np.ndarray, likeness: np.ndarray) -> np.ndarray:
    """Return, as classes x classes, the share of one class's objects whose best match is of the other."""
    counts = np.bincount(labels)
    matched_labels = labels[likeness.argmax(axis=1)]
    confusion = np.zeros((len(counts), len(counts)))
    np.add.at(confusion, (labels, matched_labels), 1 / counts[labels])
    return confusion


def _likeness(thumbnails: np.ndarray, objects: _Objects) -> np.ndarray:
    """Return the correlation of each thumbnail with each object's own, or -1 where both are from one image."""
    correlations = _unit_vectors(thumbnails) @ _unit_vectors(objects.thumbnails).T
    same_image = objects.images[:, None] == objects.images
    return np.where(same_image, -1, correlations)


def _unit_vectors(thumbnails: np.ndarray) -> np.ndarray:
    centred = thumbnails - thumbnails.mean(axis=(1, 2), keepdims=True)
    vectors = centred.reshape(len(thumbnails), -1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-6)


def _sample_objects(data: BoxData) -> _Objects:
    """Cut objects out of random images, up to a quota for each class."""
    quota = min(MOST_OF_A_CLASS, MOST_OBJECTS // len(data.classes))
    still_wanted = np.full(len(data.classes), quota)
    images = []
    labels = []
    thumbnails = []
    for index in np.random.default_rng(0).permutation(len(data))[:MOST_IMAGES].tolist():
        boxes = data.boxes_of(index)
        if not still_wanted[boxes["label"]].any():
            continue
        pixels = decode(os.fsdecode(data.paths[index]), least_side=480).pixels()
        scale = np.divide(pixels.shape[1::-1], data.images["size"][index])
        corners = (boxes["box"] * np.tile(scale, 2)).round().astype(int)  # truncating would favour one side
        for (left, top, right, bottom), label in zip(corners, boxes["label"], strict=True):
            if still_wanted[label] and right > left and bottom > top:
                still_wanted[label] -= 1
                crop = pixels[top:bottom, left:right]
                images.append(index)
                labels.append(label)
                thumbnails.append(cv2.resize(crop, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA))
    return _Objects(np.array(images, int), np.array(labels, int), np.array(thumbnails, np.float32))
