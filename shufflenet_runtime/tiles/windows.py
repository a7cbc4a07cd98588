"""Covers an image with overlapping windows."""

from itertools import product

import numpy as np

from ..geometry import Size

OVERLAP = 0.25  # the least that neighbours share, of a window's side
Window = tuple[int, int, int, int]  # x1, y1, x2, y2


def spans(side: int, window: int) -> list[tuple[int, int]]:
    """Return the start and end of each window along one side. They are spread evenly, and the last ends at the edge.

    Args:
        side: The length of that side of the image.
        window: The length of the same side of a window.
    """
    last_start = max(side - window, 0)
    longest_step = int(window * (1 - OVERLAP))
    steps = (last_start + longest_step - 1) // longest_step  # rounded up
    starts = [step * last_start // max(steps, 1) for step in range(steps + 1)]
    return [(start, min(start + window, side)) for start in starts]


def windows_over(image: Size, window: Size) -> list[Window]:
    """Return the windows that cover an image, row by row.

    Args:
        image: The image's size.
        window: The size of a window.
    """
    rows = spans(image.height, window.height)
    columns = spans(image.width, window.width)
    return [(left, top, right, bottom) for (top, bottom), (left, right) in product(rows, columns)]


def pixels_in(image: np.ndarray, window: Window) -> np.ndarray:
    """Return a view of an image's pixels in a window.

    Args:
        image: An array that starts with rows and columns.
        window: The window's corners.
    """
    left, top, right, bottom = window
    return image[top:bottom, left:right]
