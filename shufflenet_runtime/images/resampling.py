"""Changes an image's size. OpenCV does it where it is installed and NumPy elsewhere, to within a grey level."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..geometry import Size
from ..optional import installed


class Taps(NamedTuple):
    """The old rows that each new row is mixed from, or likewise for columns.

    Args:
        places: The numbers of the old rows, as taps x new rows.
        weights: Their weights, in the same shape.
    """

    places: np.ndarray
    weights: np.ndarray


def bilinear(image: np.ndarray, size: Size) -> np.ndarray:
    """Resize an image by mixing the four pixels nearest to each new one. Shrinking by more than two skips some.

    Args:
        image: An array of height x width x channels.
        size: The new size.
    """
    return _resized(image, size, "INTER_LINEAR", linear_taps)


def average(image: np.ndarray, size: Size) -> np.ndarray:
    """Shrink an image by giving each new pixel the mean of the area that it covers.

    Args:
        image: An array of height x width x channels.
        size: The new size.
    """
    return _resized(image, size, "INTER_AREA", _area_taps)


def _resized(image: np.ndarray, size: Size, opencv_flag: str, taps_for: Callable[[int, int], Taps]) -> np.ndarray:
    """Resize with OpenCV if it is installed, and otherwise in NumPy, with taps that give the same picture."""
    old = Size.of_shape(image.shape)
    if old == size:
        return image
    opencv = installed("cv2")
    if opencv:
        return opencv.resize(image, size, interpolation=getattr(opencv, opencv_flag))
    columns = taps_for(old.width, size.width)
    rows = taps_for(old.height, size.height)
    return _rounded(mix(image, columns, rows))


def nearest(labels: np.ndarray, size: Size) -> np.ndarray:
    """Resize a mask by giving each new pixel the value under its centre.

    Args:
        labels: An array of height x width.
        size: The new size.
    """
    old = Size.of_shape(labels.shape)
    if old == size:
        return labels
    columns = _places_under_centres(old.width, size.width)
    rows = _places_under_centres(old.height, size.height)
    return labels.take(columns, axis=1).take(rows, axis=0)


def _places_under_centres(old: int, new: int) -> np.ndarray:
    """Return ``floor((place + 0.5) * old / new)`` for each new place, in whole numbers so that it is exact."""
    return (2 * np.arange(new) + 1) * old // (2 * new)


def linear_taps(old: int, new: int, align_corners: bool = False) -> Taps:
    """Return the two nearest old places for each new place along one side.

    Args:
        old: The side's old length.
        new: Its new length.
        align_corners: Whether the centres of the outermost pixels stay in place. Otherwise their outer edges do.
    """
    centres = np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
    first, second_weight = np.divmod(centres.clip(0, old - 1), 1)
    places = np.stack([first, first + 1]).clip(0, old - 1).astype(int)
    weights = np.stack([1 - second_weight, second_weight])
    return Taps(places, weights)


def _area_taps(old: int, new: int) -> Taps:
    """Return the old places that each new place covers, each weighted by how much of it is covered."""
    edges = np.arange(new + 1) * old / new
    starts = edges[:-1]
    ends = edges[1:]
    tap_count = math.ceil(old / new) + 1
    places = starts.astype(int) + np.arange(tap_count)[:, None]
    covered = np.minimum(places + 1, ends) - np.maximum(places, starts)
    return Taps(places.clip(0, old - 1), covered.clip(0) * new / old)


def mix(image: np.ndarray, columns: Taps, rows: Taps) -> np.ndarray:
    """Resample an image in FP32, first its rows and then its columns.

    Args:
        image: An array of height x width x channels.
        columns: The taps for each new column.
        rows: The taps for each new row.
    """
    image = _mix_along(image, rows.places, rows.weights[:, :, None, None], axis=0)
    return _mix_along(image, columns.places, columns.weights[:, :, None], axis=1)


def _mix_along(image: np.ndarray, places: np.ndarray, weights: np.ndarray, axis: int) -> np.ndarray:
    weights = weights.astype(np.float32)
    mixed = image.take(places[0], axis) * weights[0]
    for tap in range(1, len(places)):
        mixed += image.take(places[tap], axis) * weights[tap]
    return mixed


def _rounded(values: np.ndarray) -> np.ndarray:
    return (values + 0.5).astype(np.uint8)
