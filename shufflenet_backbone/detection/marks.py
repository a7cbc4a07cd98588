"""Names that labelling tools and public sets use as marks, and that are no class of object."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from ..data.formats import Annotations
from ..data.formats.annotations import IGNORED_REGIONS

_BACKGROUND = {"_background_", "__background__"}


def without_marks(found: Annotations, wanted: Collection[str]) -> Annotations:
    """The annotations, with a region to ignore as a crowd of every class. A name that is ``wanted`` stays a class."""
    names = ["" if name in wanted else name.lower() for name in found.classes]
    is_ignored = np.isin(names, IGNORED_REGIONS)
    is_used = np.isin(np.arange(len(names)), found.boxes["label"])
    is_mark = is_ignored | np.isin(names, list(_BACKGROUND)) | (np.isin(names, ["background"]) & ~is_used)
    if not is_mark.any() or is_mark.all():
        return found
    real = np.flatnonzero(~is_mark)
    objects = np.flatnonzero(~is_mark[found.boxes["label"]])
    regions = np.flatnonzero(is_ignored[found.boxes["label"]])
    rows = np.concatenate([objects, regions.repeat(len(real))])
    boxes = found.boxes[rows]
    boxes["label"][: len(objects)] = np.searchsorted(real, boxes["label"][: len(objects)])
    boxes["label"][len(objects) :] = np.tile(np.arange(len(real)), len(regions))
    boxes["crowd"][len(objects) :] = True
    return replace(
        found,
        classes=[found.classes[label] for label in real],
        boxes=boxes,
        outlines=[found.outlines[row] for row in rows] if found.outlines else [],
    )
