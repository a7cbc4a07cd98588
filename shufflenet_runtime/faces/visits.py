"""Follows faces through a video, so that a stranger gains nothing by waiting in front of the camera."""

import math
from dataclasses import dataclass

import numpy as np

from ..results.embeddings import ImpostorTail
from ..results.nms import overlaps

FORGOTTEN_AFTER = 30.0  # seconds out of view, after which a face begins a new visit
STILL_IN_PLACE = 1.0  # seconds for which a face is expected where it last was
MOST_VISITS = 1000
# The shares of strangers' pairs that are as alike as a face must be to a visit, to go on with it.
_RATE_IN_THE_SAME_PLACE = 0.05
_RATE_ANYWHERE = 0.001


@dataclass
class Visit:
    """All the looks at one face. Half of its false-accept rate goes to their mean, and half to single looks.

    Args:
        total: The sum of the looks' vectors.
        looks: The number of looks, which is one for each frame that showed the face clearly.
        box: The face's corners in the latest look.
        time: The time of the latest look, in seconds.
    """

    total: np.ndarray
    looks: int
    box: np.ndarray
    time: float

    @property
    def mean(self) -> np.ndarray:
        """The mean of the looks' vectors. Its dot product with an enrolled vector is the mean of their cosines."""
        return self.total / self.looks

    @property
    def share_for_the_mean(self) -> float:
        """The share of the false-accept rate at which the mean is tested.

        However long it runs, a running mean passes a high bar at most e times as often as one look does. That is Doob's
        inequality, for looks that are alike in distribution and have a normal tail.
        """
        return 1 / (2 * math.e)

    @property
    def share_for_this_look(self) -> float:
        """The share of the false-accept rate at which the latest look is tested.

        These shares add up to a half over any number of looks. They name someone who turns to the camera only late.
        """
        return 1 / (2 * self.looks * (self.looks + 1))


class Visits:
    """The faces that one camera has seen lately.

    Args:
        tail: The embedder's thresholds, which tell whether two looks are at the same face.
    """

    def __init__(self, tail: ImpostorTail) -> None:
        self._threshold_in_place = tail.threshold(_RATE_IN_THE_SAME_PLACE)
        self._threshold_anywhere = tail.threshold(_RATE_ANYWHERE)
        self._visits: list[Visit] = []

    def see(self, boxes: np.ndarray, vectors: list[np.ndarray], time: float) -> list[Visit]:
        """Add one frame's faces, and return the visit that each belongs to.

        Args:
            boxes: The corners of each face.
            vectors: The vector of each face.
            time: The frame's time, in seconds.
        """
        remembered = [visit for visit in self._visits if time - visit.time < FORGOTTEN_AFTER]
        unmatched = remembered[-MOST_VISITS:]
        present = []
        for box, vector in zip(boxes, vectors, strict=True):
            index = self._likeliest(unmatched, box, vector, time)
            if index is None:
                present.append(Visit(vector.astype(float), 1, box, time))
            else:
                visit = unmatched.pop(index)
                present.append(Visit(visit.total + vector, visit.looks + 1, box, time))
        self._visits = unmatched + present
        return present

    def _likeliest(self, visits: list[Visit], box: np.ndarray, vector: np.ndarray, time: float) -> int | None:
        """Return the index of the visit that a face goes on with, or None if it begins a new one."""
        if not visits:
            return None
        totals = np.array([visit.total for visit in visits])
        cosines = totals @ vector / np.linalg.norm(totals, axis=1)

        last_boxes = np.array([visit.box for visit in visits])
        is_overlapping = overlaps(last_boxes, box[None])[:, 0] > 0
        is_recent = np.array([time - visit.time <= STILL_IN_PLACE for visit in visits])
        thresholds = np.where(is_overlapping & is_recent, self._threshold_in_place, self._threshold_anywhere)

        margins = cosines - thresholds
        return int(margins.argmax()) if margins.max() > 0 else None
