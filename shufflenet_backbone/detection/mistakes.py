"""What is wrong with each detection, by kind (Bolya et al., arXiv 2008.08115), and the threshold that does best."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.results import Boxes

KINDS = RIGHT, DUPLICATE, WRONG_CLASS, LOOSE, BACKGROUND, IN_A_CROWD = range(6)
MATCHING, TOUCHING = 0.5, 0.1  # IoUs
THRESHOLDS = np.arange(10, 91) / 100
_NEARLY_AS_GOOD = 0.99


class Judged(NamedTuple):
    """An image's detections, the best first. No verdict depends on a later one, so a threshold only cuts the list."""

    found: Boxes
    kinds: np.ndarray
    meant: np.ndarray  # the object that each is an attempt at, or -1
    objects: np.ndarray  # rows of BOX, without crowds

    def above(self, threshold: float) -> "Judged":
        """Only those that score more."""
        kept = self.found.scores > threshold
        return Judged(self.found.take(kept), self.kinds[kept], self.meant[kept], self.objects)

    def missed(self) -> np.ndarray:
        """The objects at which nothing is an attempt."""
        return np.setdiff1d(np.arange(len(self.objects)), self.meant)


def judge(truth: np.ndarray, found: Boxes) -> Judged:
    """``truth`` has rows of BOX."""
    found, objects = found.take(np.argsort(-found.scores, kind="stable")), truth[~truth["crowd"]]
    kinds, meant, taken = (
        np.full(len(found.scores), BACKGROUND),
        np.full(len(found.scores), -1),
        np.zeros(len(objects), bool),
    )
    areas, true_areas = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (found.boxes, objects["box"]))
    for row, (box, label) in enumerate(zip(found.boxes, found.labels, strict=True)):
        shared = (np.minimum(box[2:], truth["box"][:, 2:]) - np.maximum(box[:2], truth["box"][:, :2])).clip(0).prod(1)
        if not shared.any():
            continue
        in_a_crowd = (truth["crowd"] & (truth["label"] == label) & (shared >= MATCHING * areas[row])).any()
        overlaps = shared[~truth["crowd"]] / (areas[row] + true_areas - shared[~truth["crowd"]])
        same, near = objects["label"] == label, overlaps >= MATCHING
        tests = {
            RIGHT: near & same & ~taken,
            DUPLICATE: near & same,
            WRONG_CLASS: near,
            LOOSE: same & (overlaps >= TOUCHING),
        }
        kind = next((kind for kind, fits in tests.items() if fits.any()), BACKGROUND)
        kinds[row] = IN_A_CROWD if in_a_crowd and kind != RIGHT else kind
        if kinds[row] in tests:
            meant[row] = (overlaps * tests[kind]).argmax()
            taken[meant[row]] |= kind == RIGHT
    return Judged(found, kinds, meant, objects)


def best_threshold(images: Sequence[Judged]) -> float | None:
    """The middle of those whose F1 is nearly the highest, which is steadier than the peak. None if nothing is found."""
    scores, kinds = (
        np.concatenate(parts) for parts in zip(*((each.found.scores, each.kinds) for each in images), strict=True)
    )
    right, claimed = (
        len(some) - np.searchsorted(np.sort(some), THRESHOLDS, "right")
        for some in (scores[kinds == RIGHT], scores[kinds != IN_A_CROWD])
    )
    f1 = 2 * right / (claimed + sum(len(each.objects) for each in images)).clip(1)
    good = THRESHOLDS[f1 >= _NEARLY_AS_GOOD * f1.max()]
    return float(good[len(good) // 2]) if right.any() else None
