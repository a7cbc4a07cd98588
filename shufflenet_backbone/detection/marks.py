"""Marks are names that labelling tools and public sets list as classes, but that are no class of object."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..data.formats import Annotations
from ..data.formats.annotations import IGNORED_REGIONS

_BACKGROUND_MARKS = ("_background_", "__background__")


def without_marks(annotations: Annotations, wanted: Collection[str]) -> Annotations:
    """Return the annotations without the classes that are only marks.

    A mark for the background is dropped with its boxes. A region to ignore becomes a crowd of every real class.

    Args:
        annotations: The annotations as they were read.
        wanted: Names that stay classes, even if they look like marks.
    """
    labels = annotations.boxes["label"]
    names = ["" if name in wanted else name.lower() for name in annotations.classes]
    has_boxes = np.isin(np.arange(len(names)), labels)
    is_region = np.isin(names, IGNORED_REGIONS)
    is_background = np.isin(names, _BACKGROUND_MARKS) | (np.isin(names, ["background"]) & ~has_boxes)
    is_mark = is_region | is_background
    if not is_mark.any() or is_mark.all():
        return annotations

    real_labels = np.flatnonzero(~is_mark)
    object_rows = np.flatnonzero(~is_mark[labels])
    region_rows = np.flatnonzero(is_region[labels])
    rows = np.concatenate([object_rows, region_rows.repeat(len(real_labels))])
    boxes = annotations.boxes[rows]
    objects = boxes[: len(object_rows)]  # these two are views, so writing to them changes the boxes
    regions = boxes[len(object_rows) :]
    objects["label"] = np.searchsorted(real_labels, objects["label"])
    regions["label"] = np.tile(np.arange(len(real_labels)), len(region_rows))
    regions["crowd"] = True

    classes = [annotations.classes[label] for label in real_labels]
    outlines = [annotations.outlines[row] for row in rows] if annotations.outlines else []
    return replace(annotations, classes=classes, boxes=boxes, outlines=outlines)
