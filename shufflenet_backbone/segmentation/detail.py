"""Whether shrinking a data set's images would wipe out its finest labels."""

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resampling import nearest
from shufflenet_runtime.images.resizing import LimitSize
from shufflenet_runtime.results import IGNORE

from .augment import LoadMask
from .dataset import MaskData

SAMPLED = 24
LEAST_KEPT = 0.75  # the IoU of a class's labels with the same, shrunk and enlarged again
_FEWEST_PIXELS = 1000  # of a class, for its figure to count


def class_lost_by(limit: LimitSize, data: MaskData) -> str | None:
    """The one that it harms most, if it harms any much."""
    large = np.flatnonzero(data.images["size"].max(1) > limit.max_side)
    if 2 * len(large) < len(data):
        return None
    shared, either = np.zeros((2, IGNORE + 1), np.int64)
    for row in large[:: len(large) // SAMPLED + 1].tolist():
        labels = LoadMask()(data.get_data_info(row))["gt_seg_map"]
        blurred = nearest(nearest(labels, limit.size_for(size := Size.of_shape(labels.shape))), size)
        same, *totals = (
            np.bincount(each.ravel(), minlength=IGNORE + 1) for each in (labels[labels == blurred], labels, blurred)
        )
        shared, either = shared + same, either + sum(totals) - same
    kept = np.where(either < _FEWEST_PIXELS, 1, shared / either.clip(1))[: len(data.classes)]
    return data.classes[kept.argmin()] if kept.min() < LEAST_KEPT else None
