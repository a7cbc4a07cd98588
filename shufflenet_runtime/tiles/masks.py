"""Blending the masks of overlapping windows. ``exporting/c/tiled_masks.c`` does the same."""

import numpy as np

from ..geometry import Size
from ..results.result import Mask
from .windows import Window, spans

VOTERS = 2  # each way from a pixel, so that a grid of 5x5 votes on it
VOTERS_APART = 64  # a window's shorter side, over the distance between two voters


class BlendedMask:
    """Takes the windows row by row. Across an overlap, one window's labels fade into the next's.

    The kernels give labels and no scores. So where two windows differ, each is as sure of a pixel as the pixels around
    it agree with it. That is weighed by how far the pixel is from the window's edge, past which it sees nothing.
    """

    def __init__(self, image: Size, window: Size) -> None:
        self._labels = np.empty((image.height, image.width), np.uint8)
        self._column_ends = _ends_before(spans(image.width, window.width))
        self._row_ends = _ends_before(spans(image.height, window.height))
        self._spacing = max(min(window) // VOTERS_APART, 1)

    def add(self, found: Mask, window: Window) -> None:
        """Blend in the next window's mask."""
        left, top, right, bottom = window
        earlier = self._labels[top:bottom, left:right]
        shared_width = self._column_ends[left] - left
        shared_height = self._row_ends[top] - top
        earlier[shared_height:, shared_width:] = found.labels[shared_height:, shared_width:]  # no window was here yet

        rows, columns = np.nonzero(earlier != found.labels)
        # The new window's weight rises from 0 to 1 across each overlap.
        weights = np.minimum((rows + 0.5) / max(shared_height, 0.5), 1)
        weights *= np.minimum((columns + 0.5) / max(shared_width, 0.5), 1)
        for_new = weights * self._votes(found.labels, rows, columns)
        for_earlier = (1 - weights) * self._votes(earlier, rows, columns)
        rows, columns = rows[for_new > for_earlier], columns[for_new > for_earlier]
        earlier[rows, columns] = found.labels[rows, columns]

    def result(self) -> Mask:
        """The whole image's mask."""
        return Mask(self._labels)

    def _votes(self, labels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """For each of these pixels, how many of its voters have its label. Past the edge, the nearest pixel votes."""
        reach = VOTERS * self._spacing
        padded = np.pad(labels, reach, "edge")
        places = (rows + reach) * padded.shape[1] + columns + reach
        own = labels[rows, columns]
        votes = np.zeros(len(own), np.uint8)
        steps = range(-reach, reach + 1, self._spacing)
        for offset in (down * padded.shape[1] + across for down in steps for across in steps):
            votes += padded.take(places + offset) == own
        return votes


def _ends_before(along: list[tuple[int, int]]) -> dict[int, int]:
    """For each window's start, where the window before it ends."""
    starts, ends = zip(*along, strict=True)
    return dict(zip(starts, (0, *ends), strict=False))
