"""Blends the masks of overlapping windows. ``exporting/c/tiled_masks.c`` does the same."""

import numpy as np

from ..geometry import Size
from ..results import Mask
from .windows import Window, spans

VOTERS = 2  # each way from a pixel, so that a grid of 5x5 votes on it
VOTERS_APART = 64  # a window's shorter side, over the distance between two voters


class BlendedMask:
    """Builds an image's mask from its windows' masks. Across an overlap, one window's labels fade into the next's.

    The kernels give labels and no scores. So where two windows differ, each is as sure of a pixel as the pixels around
    it agree with it. That is weighed by how far the pixel is from the window's edge, past which it sees nothing.

    Args:
        image: The image's size.
        window: The size of a window.
    """

    def __init__(self, image: Size, window: Size) -> None:
        self._labels = np.empty((image.height, image.width), np.uint8)
        self._previous_right = _previous_ends(spans(image.width, window.width))
        self._previous_bottom = _previous_ends(spans(image.height, window.height))
        self._voter_spacing = max(min(window) // VOTERS_APART, 1)

    def add(self, mask: Mask, window: Window) -> None:
        """Blend in the next window. The windows must come row by row.

        Args:
            mask: The window's mask.
            window: The window's corners.
        """
        left, top, right, bottom = window
        new = mask.labels
        earlier = self._labels[top:bottom, left:right]
        shared_width = self._previous_right[left] - left
        shared_height = self._previous_bottom[top] - top
        earlier[shared_height:, shared_width:] = new[shared_height:, shared_width:]  # no window was here yet

        rows, columns = np.nonzero(earlier != new)
        # The new window's weight rises from 0 to 1 across each overlap.
        weights = np.minimum((rows + 0.5) / max(shared_height, 0.5), 1)
        weights *= np.minimum((columns + 0.5) / max(shared_width, 0.5), 1)
        support_for_new = weights * self._votes(new, rows, columns)
        support_for_earlier = (1 - weights) * self._votes(earlier, rows, columns)
        new_wins = support_for_new > support_for_earlier
        changing = (rows[new_wins], columns[new_wins])
        earlier[changing] = new[changing]

    def result(self) -> Mask:
        """Return the whole image's mask."""
        return Mask(self._labels)

    def _votes(self, labels: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Count, for each of these pixels, the voters that have its label. Past the edge, the nearest pixel votes."""
        reach = VOTERS * self._voter_spacing
        padded = np.pad(labels, reach, "edge")
        padded_width = padded.shape[1]
        flat_indices = (rows + reach) * padded_width + columns + reach
        candidates = labels[rows, columns]
        votes = np.zeros(len(candidates), np.uint8)
        distances = range(-reach, reach + 1, self._voter_spacing)
        for down in distances:
            for across in distances:
                offset = down * padded_width + across
                votes += padded.take(flat_indices + offset) == candidates
        return votes


def _previous_ends(window_spans: list[tuple[int, int]]) -> dict[int, int]:
    """Return, by each window's start, where the window before it ends. For the first window that is 0."""
    previous_ends = {}
    previous_end = 0
    for start, end in window_spans:
        previous_ends[start] = previous_end
        previous_end = end
    return previous_ends
