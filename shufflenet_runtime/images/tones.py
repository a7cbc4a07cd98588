"""Turns deep and transparent pixels into the opaque 8-bit ones that a model takes."""

from collections.abc import Sequence

import numpy as np

Levels = tuple[float, float]  # the stored values that become black and white

LEAST_SHARE = 1 / 8  # of the bit depth's range; values that span less are stretched
FEWEST_GREYS = 16  # that a typical image must keep, for a data set to share one pair of levels
LIGHT_INK = 200  # a colour is light if all its three values are at least this
LEAST_DARK_SHARE = 0.02  # of an image's opaque part that must be dark, for the image to be laid on white
_USUAL_BIT_DEPTHS = (8, 10, 12, 14, 16)


def value_range(pixels: np.ndarray) -> Levels:
    """Return the darkest and the brightest value that fills 2x2 pixels, and so is no dead or stuck pixel."""
    # A block is as dark as its brightest pixel, and as bright as its darkest.
    block_maxima = pixels
    block_minima = pixels
    if pixels.shape[0] > 1:
        block_maxima = np.maximum(block_maxima[1:], block_maxima[:-1])
        block_minima = np.minimum(block_minima[1:], block_minima[:-1])
    if pixels.shape[1] > 1:
        block_maxima = np.maximum(block_maxima[:, 1:], block_maxima[:, :-1])
        block_minima = np.minimum(block_minima[:, 1:], block_minima[:, :-1])
    low = float(block_maxima.min())
    high = float(block_minima.max())
    if low < high:
        return low, high
    return float(pixels.min()), float(pixels.max())


def levels_for(low: float, high: float) -> Levels:
    """Return the values of black and white for an image.

    They are the ends of the smallest usual bit depth that holds the image's values: 100 to 3000 gives 0 and 4096. But
    values that span under an eighth of that depth are stretched, with a margin: 7400 to 7640 gives 7369 and 7671.

    Args:
        low: The image's darkest value.
        high: Its brightest value.
    """
    full_scale = next((2**bits for bits in _USUAL_BIT_DEPTHS if high < 2**bits), None)
    span = high - low
    if full_scale is not None and low >= 0 and (span >= LEAST_SHARE * full_scale or span == 0):
        return 0, full_scale
    margin = span / 8 + 1  # a small object may be brighter than the range shows
    return low - margin, high + margin


def shared_levels(ranges: np.ndarray) -> Levels | None:
    """Return one black and white for a data set, so that a value means the same in each of its images.

    Return None if the images drift far more than they vary inside, as an uncalibrated thermal camera's do.

    Args:
        ranges: A row for each image, with its ``value_range``.
    """
    if len(ranges) == 0:
        return None
    lows = ranges[:, 0]
    highs = ranges[:, 1]
    black, white = levels_for(float(lows.min()), float(highs.max()))
    greys_in_typical_image = 256 * np.median(highs - lows) / (white - black)
    if greys_in_typical_image >= FEWEST_GREYS:
        return black, white
    return None


def to_8_bits(pixels: np.ndarray, levels: Sequence[float] | None = None) -> np.ndarray:
    """Scale an image of over 8 bits to 8.

    Args:
        pixels: The image's stored values.
        levels: The values of black and white. The image's own are used if these are missing, or do not suit it.
    """
    low, high = value_range(pixels)
    if levels and _levels_suit(levels, low, high):
        black, white = levels
    else:
        black, white = levels_for(low, high)
    scaled = (pixels.astype(np.float32) - black) * (256 / (white - black))
    return scaled.clip(0, 255).astype(np.uint8)


def _levels_suit(levels: Sequence[float], low: float, high: float) -> bool:
    """Return whether the levels cover at least half of an image's range, and are not for far more bits than it has."""
    black, white = levels
    covered = min(high, white) - max(low, black)
    has_fewer_bits = white == 2**16 and high < 2**12
    return covered >= (high - low) / 2 and not has_fewer_bits


def flatten(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Make an image opaque by laying it on white, or on black if it is so light that white would hide it.

    Args:
        colours: The image's 8-bit colours, as height x width x channels.
        alpha: Its 8-bit opacity, as height x width.
    """
    if alpha.min() == 255:
        return colours
    if alpha.max() == 0:
        is_blank = (colours == colours[0, 0]).all()  # otherwise, a program has left an unused channel at zero
        return np.full_like(colours, 255) if is_blank else colours
    opacity = alpha[..., None] / np.float32(255)
    is_dark = colours.min(2, keepdims=True) < LIGHT_INK
    dark_share = np.where(is_dark, opacity, np.float32(0)).sum() / opacity.sum()
    ground = 255 if dark_share > LEAST_DARK_SHARE else 0
    return (colours * opacity + ground * (1 - opacity) + 0.5).astype(np.uint8)
