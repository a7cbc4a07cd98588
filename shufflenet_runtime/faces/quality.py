"""Judges whether a face shows enough to tell whose it is. To an embedder, all poor faces look alike."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from .finding import TEMPLATE_SIDE, Face

USUAL_CONTRAST = 90  # grey levels. Nine in ten of LFW's faces span more
MOST_BURNT_OUT = 0.5  # the share of a face that may be white
# Noise, as a share of the contrast, that is smoothed away: in the crop's own pixels, and in blocks of 2x2 of them.
FINE_NOISE = 0.013
COARSE_NOISE = 0.024
_BURNT_OUT = 250  # a grey level above this counts as white
_MIDDLE_GREY = 125
_WIDE_STEP = 4  # pixels, over which curvature is measured to compare it with that over one
_BROWS_TO_MOUTH = np.array([-32, -24, 32, 48])  # x1, y1, x2, y2, from the centre of the template
_BROWS_TO_MOUTH_SIZE = (64, 72)


class Standard(NamedTuple):
    """The limits within which a face is good enough.

    Args:
        width: The least width, in the image's pixels.
        brightness: The least grey level of the face's lightest parts.
        contrast: The fewest grey levels between those and its darkest parts.
        sharpness: The least sharpness, of which a sharp face has about 0.17.
        noise: The most noise, as a share of the contrast.
    """

    width: float
    brightness: float
    contrast: float
    sharpness: float
    noise: float


# Between strangers who are both just this poor, a good embedder's false accepts are about as rare as between good
# photos. The exception is a face that was blurred along a diagonal and still passes.
TO_NAME = Standard(width=24, brightness=45, contrast=30, sharpness=0.11, noise=0.15)
TO_ENROL = Standard(width=32, brightness=60, contrast=45, sharpness=0.12, noise=0.1)


class Assessed(NamedTuple):
    """The verdict on a face.

    Args:
        crop: The face's crop, as an embedder should see it.
        fault: Why no embedder should see it, such as "is too dark"; or None if it is good enough.
    """

    crop: np.ndarray
    fault: str | None = None


def assess(face: Face, least: Standard) -> Assessed:
    """Refuse a poor face. From a passable one, take out the dimness and the noise, which two strangers could share.

    Args:
        face: The face, from a ``FaceFinder``.
        least: The standard that it must meet.
    """
    crop = face.crop
    width = face.box[2] - face.box[0]
    if width < least.width:
        return Assessed(crop, f"is only {width:.0f} pixels across, where {least.width} are needed")
    fine, coarse = _brows_to_mouth(crop)
    darkest, brightest = _extremes(coarse)
    contrast = brightest - darkest
    if brightest < least.brightness:
        return Assessed(crop, "is too dark")
    if contrast < least.contrast or (coarse > _BURNT_OUT).mean() > MOST_BURNT_OUT:
        return Assessed(crop, "has too little contrast")
    fine_noise = _noise(fine) / contrast
    if fine_noise > least.noise:
        return Assessed(crop, "is too grainy")

    if contrast < USUAL_CONTRAST:
        crop = _at_usual_contrast(crop, darkest, brightest)
    coarse_noise = _noise(coarse) / contrast
    if fine_noise > FINE_NOISE or coarse_noise > COARSE_NOISE:
        radius = min(1 + 12 * max(fine_noise, coarse_noise), 1.6)
        crop = np.asarray(Image.fromarray(crop).filter(ImageFilter.GaussianBlur(radius)))
        _, coarse = _brows_to_mouth(crop)  # so that noise does not pass for detail
    if _sharpness(coarse) < least.sharpness:
        return Assessed(crop, "is too blurred")
    return Assessed(crop)


def _at_usual_contrast(crop: np.ndarray, darkest: float, brightest: float) -> np.ndarray:
    """Stretch a crop's greys to the usual contrast, and move them towards middle grey."""
    gain = USUAL_CONTRAST / (brightest - darkest)
    middle = (darkest + brightest) / 2
    new_middle = _MIDDLE_GREY + (middle - _MIDDLE_GREY) / gain**2  # which moves nothing at a gain of 1
    stretched = (crop - np.float32(middle)) * np.float32(gain) + np.float32(new_middle)
    return stretched.clip(0, 255).astype(np.uint8)


def _brows_to_mouth(crop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the face from its brows to its mouth in grey, at the template's scale and at half of that."""
    height, width = crop.shape[:2]
    scale = min(width, height) / TEMPLATE_SIDE
    centre = np.array([width, height, width, height]) / 2
    box = _BROWS_TO_MOUTH * scale + centre
    grey = Image.fromarray(crop).convert("L")
    fine = grey.resize(_BROWS_TO_MOUTH_SIZE, Image.Resampling.BOX, tuple(box.tolist()))
    coarse = fine.reduce(2)
    return np.asarray(fine, np.float32), np.asarray(coarse, np.float32)


def _extremes(grey: np.ndarray) -> tuple[float, float]:
    """Return the 5th and the 95th percentile of the greys."""
    ordered = np.sort(grey, axis=None)
    darkest = ordered[len(ordered) // 20]
    brightest = ordered[-len(ordered) // 20]
    return float(darkest), float(brightest)


def _noise(grey: np.ndarray) -> float:
    """Estimate the noise's standard deviation with Immerkaer's filter, to which edges and shading give little."""
    filtered = np.diff(np.diff(grey, 2, axis=0), 2, axis=1)
    magnitudes = np.abs(filtered).ravel()
    middle = len(magnitudes) // 2
    median = float(np.partition(magnitudes, middle)[middle])
    # The filter multiplies noise by 6, and the median size of a normal variable is 0.6745 of its deviation.
    return median / (6 * 0.6745)


def _sharpness(grey: np.ndarray) -> float:
    """Return the face's curvature over one step as a share of that over several, along its most blurred direction.

    It does not depend on the light. A sharp face has about 0.17, and the ratio falls towards 1/16 with blur.
    """
    smooth = grey[:-1, :-1] + grey[1:, :-1] + grey[:-1, 1:] + grey[1:, 1:]

    def ratio(down: int, across: int, steps: int) -> float:
        over_one_step = _curvature(smooth, down, across)
        over_several = _curvature(smooth, steps * down, steps * across)
        return over_one_step / (over_several + 1e-3)

    vertical = ratio(1, 0, _WIDE_STEP)
    horizontal = ratio(0, 1, _WIDE_STEP)
    # A diagonal step is longer, so it is compared over fewer, and scaled to match.
    diagonal_steps = _WIDE_STEP - 1
    diagonal = min(ratio(1, 1, diagonal_steps), ratio(1, -1, diagonal_steps))
    diagonal = diagonal * diagonal_steps**2 / _WIDE_STEP**2
    return min(vertical, horizontal, diagonal)


def _curvature(grey: np.ndarray, down: int, across: int) -> float:
    """Return the mean size of the second difference along one step, leaving out a margin of ``_WIDE_STEP``."""
    height = grey.shape[0] - 2 * _WIDE_STEP
    width = grey.shape[1] - 2 * _WIDE_STEP

    def moved(steps: int) -> np.ndarray:
        top = _WIDE_STEP + steps * down
        left = _WIDE_STEP + steps * across
        return grey[top : top + height, left : left + width]

    return float(np.abs(moved(-1) - 2 * moved(0) + moved(1)).mean())
