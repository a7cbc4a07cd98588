"""Overlapping windows that cover an image."""

from itertools import product

import numpy as np

from ..geometry import Size

OVERLAP = 0.25  # the least that neighbours share, of a window's side
Window = tuple[int, int, int, int]  # x1, y1, x2, y2


def spans(side: int, window: int) -> list[tuple[int, int]]:
    """The start and end of each window along one side. They are spread evenly, and the last ends at the edge."""
    travel = max(side - window, 0)
    steps = -(-travel // int(window * (1 - OVERLAP)))
    starts = [step * travel // max(steps, 1) for step in range(steps + 1)]
    return [(start, min(start + window, side)) for start in starts]


def windows_over(image: Size, window: Size) -> list[Window]:
    """All the windows of this size, row by row."""
    across, down = map(spans, image, window)
    return [(left, top, right, bottom) for (top, bottom), (left, right) in product(down, across)]


def pixels_in(image: np.ndarray, window: Window) -> np.ndarray:
    """A view of the image's pixels in the window."""
    left, top, right, bottom = window
    return image[top:bottom, left:right]
