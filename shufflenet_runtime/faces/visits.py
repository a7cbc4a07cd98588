"""Following faces through a video, so that a stranger gains nothing by waiting in front of the camera."""

import math
from dataclasses import dataclass

import numpy as np

from ..results.embeddings import ImpostorTail
from ..results.nms import overlaps

FORGOTTEN_AFTER = 30.0  # seconds out of view, after which a face begins a new visit
STILL_IN_PLACE = 1.0  # seconds for which a face is expected where it last was
MOST_VISITS = 1000
# The shares of strangers' pairs that are as alike as a face must be to a visit, to go on with it.
_RATE_IN_THE_SAME_PLACE, _RATE_ANYWHERE = 0.05, 0.001


@dataclass
class Visit:
    """All the looks at one face. Half of its false-accept rate goes to their mean, and half to single looks."""

    total: np.ndarray  # of their vectors
    looks: int
    box: np.ndarray  # in the latest
    time: float

    @property
    def mean(self) -> np.ndarray:
        """Its dot product with an enrolled vector is the mean of the looks' cosines."""
        return self.total / self.looks

    @property
    def share_for_the_mean(self) -> float:
        """However long it runs, a running mean passes a high bar at most e times as often as one look does.

        That is Doob's inequality, for looks that are alike in distribution and have a normal tail.
        """
        return 1 / (2 * math.e)

    @property
    def share_for_this_look(self) -> float:
        """These add up to a half over any number of looks. They name someone who turns to the camera only late."""
        return 1 / (2 * self.looks * (self.looks + 1))


class Visits:
    """The faces that one camera has seen lately."""

    def __init__(self, tail: ImpostorTail) -> None:
        self._in_the_same_place = tail.threshold(_RATE_IN_THE_SAME_PLACE)
        self._anywhere = tail.threshold(_RATE_ANYWHERE)
        self._visits: list[Visit] = []

    def see(self, boxes: np.ndarray, vectors: list[np.ndarray], time: float) -> list[Visit]:
        """Add one frame's faces, and return the visit that each belongs to."""
        earlier = [visit for visit in self._visits if time - visit.time < FORGOTTEN_AFTER][-MOST_VISITS:]
        present = []
        for box, vector in zip(boxes, vectors, strict=True):
            number = self._likeliest(earlier, box, vector, time)
            if number is None:
                present.append(Visit(vector.astype(float), 1, box, time))
            else:
                visit = earlier.pop(number)
                present.append(Visit(visit.total + vector, visit.looks + 1, box, time))
        self._visits = earlier + present
        return present

    def _likeliest(self, visits: list[Visit], box: np.ndarray, vector: np.ndarray, time: float) -> int | None:
        if not visits:
            return None
        totals = np.array([visit.total for visit in visits])
        cosines = totals @ vector / np.linalg.norm(totals, axis=1)
        is_in_place = overlaps(np.array([visit.box for visit in visits]), box[None])[:, 0] > 0
        is_in_place &= [time - visit.time <= STILL_IN_PLACE for visit in visits]
        margins = cosines - np.where(is_in_place, self._in_the_same_place, self._anywhere)
        return int(margins.argmax()) if margins.max() > 0 else None
