"""Noticing boxes whose four numbers mean something other than their format says."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

SLACK = 1.5  # pixels past the edge that rounding explains
SUSPICIOUS_SHARE = 0.1
SUSPICIOUS_COUNT = 3


class Reading(NamedTuple):
    """One meaning of two pairs of numbers."""

    to_corners: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    from_corners: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


CORNERS, CORNER_AND_SIZE, CENTRE_AND_SIZE = "two corners", "a corner and a size", "a centre and a size"
READINGS = {
    CORNERS: Reading(lambda first, last: (first, last), lambda first, last: (first, last)),
    CORNER_AND_SIZE: Reading(lambda first, size: (first, first + size), lambda first, last: (first, last - first)),
    CENTRE_AND_SIZE: Reading(
        lambda centre, size: (centre - size / 2, centre + size / 2),
        lambda first, last: ((first + last) / 2, last - first),
    ),
}


def likelier_reading(corners: np.ndarray, sizes: np.ndarray, written_as: str) -> str | None:
    """Another reading that puts every box inside its image, where the format's own leaves many outside or reversed."""

    def misfits(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return ((first < -SLACK) | (last > sizes + SLACK) | (last < first)).any(1)

    corners = corners.reshape(-1, 2, 2).swapaxes(0, 1)
    wrong = misfits(*corners)
    # Boxes dragged leftwards come reversed too, and a few distinct ones can fit another reading by chance.
    if wrong.mean() < SUSPICIOUS_SHARE or len(np.unique(corners[:, wrong], axis=1)[0]) < SUSPICIOUS_COUNT:
        return None
    numbers = READINGS[written_as].from_corners(*corners)
    return next((name for name, reading in READINGS.items() if not misfits(*reading.to_corners(*numbers)).any()), None)
