"""Turning deep and transparent pixels into the opaque 8-bit ones that a model takes."""

import math
from collections.abc import Sequence

import numpy as np

Levels = tuple[float, float]  # the stored values that become black and white

LEAST_SHARE = 1 / 8  # of the bit depth's range; values that span less are stretched
FEWEST_GREYS = 16  # that a typical image must keep, for a data set to share one pair of levels
_SAMPLED_PIXELS = 1 << 16
_LIGHT_INK = 200


def value_range(pixels: np.ndarray) -> Levels:
    """The darkest and brightest values, leaving out a sensor's few dead and stuck pixels."""
    step = max(math.isqrt(pixels.size // _SAMPLED_PIXELS), 1)
    low, high = np.quantile(pixels[::step, ::step], [0.0005, 0.9995]).tolist()
    return low, high


def levels_for(low: float, high: float) -> Levels:
    """The whole range of the smallest usual bit depth that holds these values, unless they use too little of it."""
    top = next((2**bits for bits in (8, 10, 12, 14, 16) if high < 2**bits), None)
    if top and low >= 0 and (high - low >= LEAST_SHARE * top or high == low):
        return 0, top
    margin = (high - low) / 8 + 1  # a small object may be brighter than the range shows
    return low - margin, high + margin


def shared_levels(ranges: np.ndarray) -> Levels | None:
    """One pair for images with these value ranges, so that a value means the same in each.

    There is none when images drift far more than they vary inside, as an uncalibrated thermal camera's do.
    """
    if not len(ranges):
        return None
    black, white = levels_for(float(ranges[:, 0].min()), float(ranges[:, 1].max()))
    greys = 256 * np.median(ranges[:, 1] - ranges[:, 0]) / (white - black)
    return (black, white) if greys >= FEWEST_GREYS else None


def to_8_bits(pixels: np.ndarray, levels: Sequence[float] | None = None) -> np.ndarray:
    """Scale by ``levels``; or by the image's own, if there are none or it lies mostly outside them."""
    low, high = value_range(pixels)
    fits = levels and min(high, levels[1]) - max(low, levels[0]) >= (high - low) / 2
    black, white = levels if levels and fits else levels_for(low, high)
    return ((pixels.astype(np.float32) - black) * (256 / (white - black))).clip(0, 255).astype(np.uint8)


def flatten(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lay 8-bit colours on white, or on black if they are so light that white would hide them."""
    if alpha.min() == 255 or alpha.max() == 0:  # some programs leave an unused channel at zero
        return colours
    opacity = alpha[..., None] / np.float32(255)
    dark_share = (opacity * (colours.min(2, keepdims=True) < _LIGHT_INK)).sum() / opacity.sum()
    ground = 255 if dark_share > 0.02 else 0
    return (colours * opacity + ground * (1 - opacity) + 0.5).astype(np.uint8)
