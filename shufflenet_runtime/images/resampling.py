"""Changing the number of pixels. OpenCV does it where it is installed, and NumPy elsewhere, to within a grey level."""

import math
from typing import NamedTuple

import numpy as np

from ..geometry import Size
from ..optional import installed


class Taps(NamedTuple):
    """For each new row or column, the old ones that it mixes."""

    places: np.ndarray
    weights: np.ndarray


def bilinear(image: np.ndarray, size: Size) -> np.ndarray:
    """Mix the four nearest pixels. Shrinking by more than two skips some."""
    if (old := Size.of_shape(image.shape)) == size:
        return image
    if opencv := installed("cv2"):
        return opencv.resize(image, size)
    return _rounded(mix(image, *map(linear_taps, old, size)))


def average(image: np.ndarray, size: Size) -> np.ndarray:
    """Shrink, giving each new pixel the mean of the area that it covers."""
    if (old := Size.of_shape(image.shape)) == size:
        return image
    if opencv := installed("cv2"):
        return opencv.resize(image, size, interpolation=opencv.INTER_AREA)
    return _rounded(mix(image, *map(_area_taps, old, size)))


def nearest(labels: np.ndarray, size: Size) -> np.ndarray:
    """Give each new pixel the value under its centre."""
    if (old := Size.of_shape(labels.shape)) == size:
        return labels
    columns, rows = ((2 * np.arange(new) + 1) * side // (2 * new) for side, new in zip(old, size, strict=True))
    return labels.take(columns, 1).take(rows, 0)


def linear_taps(old: int, new: int, align_corners: bool = False) -> Taps:
    """The two nearest of each."""
    centres = np.linspace(0, old - 1, new) if align_corners else (np.arange(new) + 0.5) * old / new - 0.5
    first, share = np.divmod(centres.clip(0, old - 1), 1)
    return Taps(np.stack([first, first + 1]).clip(0, old - 1).astype(int), np.stack([1 - share, share]))


def _area_taps(old: int, new: int) -> Taps:
    edges = np.arange(new + 1) * old / new
    places = edges[:-1].astype(int) + np.arange(math.ceil(old / new) + 1)[:, None]
    covered = np.minimum(places + 1, edges[1:]) - np.maximum(places, edges[:-1])
    return Taps(places.clip(0, old - 1), covered.clip(0) * new / old)


def mix(image: np.ndarray, columns: Taps, rows: Taps) -> np.ndarray:
    """Resample height x width x channels, in FP32."""
    for axis, taps in enumerate((rows, columns)):
        weights = taps.weights.astype(np.float32).reshape(*taps.weights.shape, *[1] * (2 - axis))
        mixed = image.take(taps.places[0], axis) * weights[0]
        for places, weight in zip(taps.places[1:], weights[1:], strict=True):
            mixed += image.take(places, axis) * weight
        image = mixed
    return image


def _rounded(values: np.ndarray) -> np.ndarray:
    return (values + 0.5).astype(np.uint8)
