"""Whether shrinking a data set's images would wipe out its finest labels."""

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resampling import nearest
from shufflenet_runtime.images.resizing import LimitSize
from shufflenet_runtime.results import IGNORE

from .augment import LoadMask
from .dataset import MaskData

MOST_MASKS = 24  # only this many are measured
LEAST_IOU = 0.75  # a class is lost if its pixels, once shrunk and enlarged again, overlap the originals by less
_FEWEST_PIXELS = 1000  # a class with fewer is not judged


def class_lost_by(limit: LimitSize, data: MaskData) -> str | None:
    """Return the name of the class that a limit on size harms most, or None if it harms none much.

    Args:
        limit: The resizing that would shrink the large images.
        data: The training split. Unless at least half of its images are over the limit, no class counts as lost.
    """
    large_images = np.flatnonzero(data.images["size"].max(axis=1) > limit.max_side)
    if 2 * len(large_images) < len(data):
        return None

    intersections = np.zeros(IGNORE + 1, np.int64)
    unions = np.zeros(IGNORE + 1, np.int64)
    step = len(large_images) // MOST_MASKS + 1
    for index in large_images[::step].tolist():
        labels = LoadMask()(data.get_data_info(index))["gt_seg_map"]
        size = Size.of_shape(labels.shape)
        shrunk = nearest(labels, limit.size_for(size))
        restored = nearest(shrunk, size)
        unchanged_counts = _pixel_counts(labels[labels == restored])
        intersections += unchanged_counts
        unions += _pixel_counts(labels) + _pixel_counts(restored) - unchanged_counts

    ious = np.where(unions < _FEWEST_PIXELS, 1, intersections / unions.clip(min=1))
    class_ious = ious[: len(data.classes)]
    return data.classes[class_ious.argmin()] if class_ious.min() < LEAST_IOU else None


def _pixel_counts(labels: np.ndarray) -> np.ndarray:
    return np.bincount(labels.ravel(), minlength=IGNORE + 1)
