"""This module notices boxes whose four numbers mean something other than their format says."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SLACK = 1.5  # pixels past the edge that rounding explains
SUSPICIOUS_SHARE = 0.1
SUSPICIOUS_COUNT = 3

_Conversion = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Reading(NamedTuple):
    """This is one meaning of a box's two pairs of numbers, as conversions to and from its first and last corners."""

    to_corners: _Conversion
    from_corners: _Conversion


CORNERS = "two corners"
CORNER_AND_SIZE = "a corner and a size"
CENTRE_AND_SIZE = "a centre and a size"
READINGS = {
    CORNERS: Reading(
        to_corners=lambda first, last: (first, last),
        from_corners=lambda first, last: (first, last),
    ),
    CORNER_AND_SIZE: Reading(
        to_corners=lambda first, size: (first, first + size),
        from_corners=lambda first, last: (first, last - first),
    ),
    CENTRE_AND_SIZE: Reading(
        to_corners=lambda centre, size: (centre - size / 2, centre + size / 2),
        from_corners=lambda first, last: ((first + last) / 2, last - first),
    ),
}


def likelier_reading(corners: np.ndarray, sizes: np.ndarray, written_as: str) -> str | None:
    """Return another reading that puts every box inside its image, if the format's own leaves many outside or reversed.

    Args:
        corners: The boxes' x1, y1, x2, y2 in pixels, by the format's own reading.
        sizes: The width and height of each box's image.
        written_as: The key in ``READINGS`` of the format's own reading.
    """

    def misfits(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return ((first < -SLACK) | (last > sizes + SLACK) | (last < first)).any(axis=1)

    boxes = corners.reshape(-1, 4)
    first_corners = boxes[:, :2]
    last_corners = boxes[:, 2:]
    is_misfit = misfits(first_corners, last_corners)
    if is_misfit.mean() < SUSPICIOUS_SHARE:
        return None
    # Boxes dragged leftwards come reversed too, and a few distinct ones can fit another reading by chance.
    if len(np.unique(boxes[is_misfit], axis=0)) < SUSPICIOUS_COUNT:
        return None
    as_written = READINGS[written_as].from_corners(first_corners, last_corners)
    for name, reading in READINGS.items():
        if not misfits(*reading.to_corners(*as_written)).any():
            return name
    return None
