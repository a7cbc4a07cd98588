"""Turning deep and transparent pixels into the opaque 8-bit ones that a model takes."""

from collections.abc import Sequence

import numpy as np

Levels = tuple[float, float]  # the stored values that become black and white

LEAST_SHARE = 1 / 8  # of the bit depth's range; values that span less are stretched
FEWEST_GREYS = 16  # that a typical image must keep, for a data set to share one pair of levels
LIGHT_INK = 200  # the least of a light colour's three values
LEAST_DARK_SHARE = 0.02  # of what is opaque, for it to be laid on white


def value_range(pixels: np.ndarray) -> Levels:
    """The darkest and brightest values that fill 2x2 pixels, and so are no dead or stuck pixel of a sensor."""
    darkest = brightest = pixels
    for axis in (axis for axis in (0, 1) if pixels.shape[axis] > 1):
        first, second = ((slice(None),) * axis + (part,) for part in (slice(1, None), slice(-1)))
        darkest, brightest = (
            np.maximum(darkest[first], darkest[second]),
            np.minimum(brightest[first], brightest[second]),
        )
    low, high = float(darkest.min()), float(brightest.max())
    return (low, high) if low < high else (float(pixels.min()), float(pixels.max()))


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
    """Scale by ``levels``; or by the image's own, if it has none, lies outside them or has fewer bits."""
    low, high = value_range(pixels)
    fits = levels and min(high, levels[1]) - max(low, levels[0]) >= (high - low) / 2
    fits = fits and not (levels and levels[1] == 1 << 16 and high < 1 << 12)
    black, white = levels if levels and fits else levels_for(low, high)
    return ((pixels.astype(np.float32) - black) * (256 / (white - black))).clip(0, 255).astype(np.uint8)


def flatten(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Lay 8-bit colours on white, or on black if they are so light that white would hide them."""
    if alpha.min() == 255:
        return colours
    if alpha.max() == 0:  # a blank layer, unless a program has left an unused channel at zero
        return np.full_like(colours, 255) if (colours == colours[0, 0]).all() else colours
    opacity = alpha[..., None] / np.float32(255)
    dark_share = (opacity * (colours.min(2, keepdims=True) < LIGHT_INK)).sum() / opacity.sum()
    ground = 255 if dark_share > LEAST_DARK_SHARE else 0
    return (colours * opacity + ground * (1 - opacity) + 0.5).astype(np.uint8)
