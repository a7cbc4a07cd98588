"""What is wrong with each detection, by kind (Bolya et al., arXiv 2008.08115), and the threshold that does best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.results import Boxes

# These are the kinds of detection.
RIGHT = 0
DUPLICATE = 1  # it fits an object that a surer detection has found
WRONG_CLASS = 2  # it fits an object of another class
LOOSE = 3  # it touches an object of its class, but does not fit it
BACKGROUND = 4
IN_A_CROWD = 5  # it lies in a crowd of its class, and so is neither right nor wrong

MATCHING = 0.5  # a detection fits an object from this IoU
TOUCHING = 0.1  # and touches it from this one
NO_OBJECT = -1
THRESHOLDS = np.arange(10, 91) / 100
_NEARLY_AS_GOOD = 0.99  # as a share of the best F1


class Judged(NamedTuple):
    """An image's detections, the surest first, with a verdict on each.

    No verdict depends on a later detection, so applying a threshold only cuts the list short.
    """

    found: Boxes
    kinds: np.ndarray
    meant: np.ndarray  # the index of the object that each detection is an attempt at, or NO_OBJECT
    objects: np.ndarray  # the image's rows of BOX, without crowds

    def above(self, threshold: float) -> "Judged":
        """Return the same with only the detections that score more than ``threshold``."""
        is_kept = self.found.scores > threshold
        return Judged(self.found.take(is_kept), self.kinds[is_kept], self.meant[is_kept], self.objects)

    def missed(self) -> np.ndarray:
        """Return the indices of the objects at which no detection is an attempt."""
        return np.setdiff1d(np.arange(len(self.objects)), self.meant)


def judge(truth: np.ndarray, detections: Boxes) -> Judged:
    """Decide the kind of each of an image's detections, and the object that it is an attempt at.

    Args:
        truth: The image's objects and crowds, as rows of ``BOX``.
        detections: The image's detections, in any order.
    """
    detections = detections.take(np.argsort(-detections.scores, kind="stable"))
    is_object = ~truth["crowd"]
    objects = truth[is_object]
    detection_areas = _areas(detections.boxes)
    object_areas = _areas(objects["box"])

    kinds = np.full(len(detections.scores), BACKGROUND)
    meant = np.full(len(detections.scores), NO_OBJECT)
    is_taken = np.zeros(len(objects), bool)
    for row, (box, label) in enumerate(zip(detections.boxes, detections.labels, strict=True)):
        intersections = _intersections(box, truth["box"])
        if not intersections.any():
            continue
        unions = detection_areas[row] + object_areas - intersections[is_object]
        ious = intersections[is_object] / unions
        kind, object_index = _verdict(ious, objects["label"] == label, is_taken)

        is_crowd_of_class = truth["crowd"] & (truth["label"] == label)
        is_mostly_inside = intersections >= MATCHING * detection_areas[row]
        if kind == RIGHT:
            is_taken[object_index] = True
        elif (is_crowd_of_class & is_mostly_inside).any():
            kind = IN_A_CROWD
            object_index = NO_OBJECT
        kinds[row] = kind
        meant[row] = object_index
    return Judged(detections, kinds, meant, objects)


def _verdict(ious: np.ndarray, is_same_class: np.ndarray, is_taken: np.ndarray) -> tuple[int, int]:
    """Return a detection's kind and its object. Each argument has an entry for each object."""
    fits = ious >= MATCHING
    candidates_of_kind = {
        RIGHT: fits & is_same_class & ~is_taken,
        DUPLICATE: fits & is_same_class,
        WRONG_CLASS: fits,
        LOOSE: is_same_class & (ious >= TOUCHING),
    }
    for kind, is_candidate in candidates_of_kind.items():
        if is_candidate.any():
            return kind, int((ious * is_candidate).argmax())
    return BACKGROUND, NO_OBJECT


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def _intersections(box: np.ndarray, others: np.ndarray) -> np.ndarray:
    sides = np.minimum(box[2:], others[:, 2:]) - np.maximum(box[:2], others[:, :2])
    return sides.clip(min=0).prod(axis=1)


def best_threshold(images: Sequence[Judged]) -> float | None:
    """Return a score threshold with about the best F1, or None if no threshold leaves a right detection.

    It is the middle one of those whose F1 is nearly the highest, which is steadier than the peak.

    Args:
        images: The judged detections of each image.
    """
    scores = np.concatenate([image.found.scores for image in images])
    kinds = np.concatenate([image.kinds for image in images])
    right_counts = _counts_above_thresholds(scores[kinds == RIGHT])
    if not right_counts.any():
        return None
    detection_counts = _counts_above_thresholds(scores[kinds != IN_A_CROWD])
    object_count = sum(len(image.objects) for image in images)
    f1 = 2 * right_counts / (detection_counts + object_count)
    good_thresholds = THRESHOLDS[f1 >= _NEARLY_AS_GOOD * f1.max()]
    return float(good_thresholds[len(good_thresholds) // 2])


def _counts_above_thresholds(scores: np.ndarray) -> np.ndarray:
    return len(scores) - np.searchsorted(np.sort(scores), THRESHOLDS, side="right")
