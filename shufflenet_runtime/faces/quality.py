"""Whether a face shows enough to tell whose it is. To an embedder, all poor faces look alike."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageFilter

from .finding import TEMPLATE_SIDE, Face

USUAL_CONTRAST = 90  # grey levels. Nine in ten of LFW's faces span more
MOST_BURNT_OUT = 0.5  # the share of a face that may be white
# Noise, as a share of the contrast, that is smoothed away: in the crop's own pixels, and in blocks of 2x2 of them.
FINE_NOISE, COARSE_NOISE = 0.013, 0.024
_MIDDLE_GREY = 125
_WIDE_STEP = 4


class Standard(NamedTuple):
    """The limits within which a face is good enough. Noise has an upper limit, and the others have lower ones."""

    width: float  # in the image's pixels
    brightness: float  # of its lightest parts
    contrast: float  # between those and its darkest
    sharpness: float
    noise: float  # as a share of the contrast


# Between strangers who are both just this poor, a good embedder's false accepts are about as rare as between good
# photos. The exception is a face that was blurred along a diagonal and still passes.
TO_NAME = Standard(width=24, brightness=45, contrast=30, sharpness=0.11, noise=0.15)
TO_ENROL = Standard(width=32, brightness=60, contrast=45, sharpness=0.12, noise=0.1)


class Assessed(NamedTuple):
    """A face's crop as an embedder should see it; or why it should not."""

    crop: np.ndarray
    fault: str | None = None


def assess(face: Face, least: Standard) -> Assessed:
    """Refuse a poor face. Of a passable one, take out the dimness and the noise, which two strangers could share."""
    crop, width = face.crop, face.box[2] - face.box[0]
    if width < least.width:
        return Assessed(crop, f"is only {width:.0f} pixels across, where {least.width} are needed")
    fine, coarse = _features(crop)
    darkest, brightest = _extremes(coarse)
    contrast = brightest - darkest
    if brightest < least.brightness:
        return Assessed(crop, "is too dark")
    if contrast < least.contrast or (coarse > 250).mean() > MOST_BURNT_OUT:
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
        coarse = _features(crop)[1]  # so that noise does not pass for detail
    return Assessed(crop, "is too blurred" if _sharpness(coarse) < least.sharpness else None)


def _at_usual_contrast(crop: np.ndarray, darkest: float, brightest: float) -> np.ndarray:
    gain = USUAL_CONTRAST / (brightest - darkest)
    middle = (darkest + brightest) / 2
    new_middle = _MIDDLE_GREY + (middle - _MIDDLE_GREY) / gain**2  # which moves nothing at a gain of 1
    return ((crop - np.float32(middle)) * np.float32(gain) + np.float32(new_middle)).clip(0, 255).astype(np.uint8)


def _features(crop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the brows to the mouth, in grey, at the template's scale and at half of it."""
    height, width = crop.shape[:2]
    scale = min(width, height) / TEMPLATE_SIDE
    box = np.array([-32, -24, 32, 48]) * scale + np.array([width, height] * 2) / 2
    grey = Image.fromarray(crop).convert("L").resize((64, 72), Image.Resampling.BOX, tuple(box.tolist()))
    return np.asarray(grey, np.float32), np.asarray(grey.reduce(2), np.float32)


def _extremes(grey: np.ndarray) -> tuple[float, float]:
    ordered = np.sort(grey, axis=None)
    return float(ordered[len(ordered) // 20]), float(ordered[-len(ordered) // 20])


def _noise(grey: np.ndarray) -> float:
    """Its standard deviation, by the median of Immerkaer's filter, to which edges and shading give little."""
    response = np.abs(np.diff(np.diff(grey, 2, axis=0), 2, axis=1)).ravel()
    return float(np.partition(response, len(response) // 2)[len(response) // 2]) / (6 * 0.6745)


def _sharpness(grey: np.ndarray) -> float:
    """How much the face curves over one step, beside over several, along its most blurred direction.

    It does not depend on the light. A sharp face has about 0.17, and the ratio falls towards 1/16 with blur.
    """
    smooth = grey[:-1, :-1] + grey[1:, :-1] + grey[:-1, 1:] + grey[1:, 1:]

    def ratio(down: int, across: int, steps: int) -> float:
        return _curvature(smooth, down, across) / (_curvature(smooth, steps * down, steps * across) + 1e-3)

    # A diagonal step is longer, so it is compared over fewer, and scaled to match.
    diagonal = min(ratio(1, 1, _WIDE_STEP - 1), ratio(1, -1, _WIDE_STEP - 1)) * (_WIDE_STEP - 1) ** 2 / _WIDE_STEP**2
    return min(ratio(1, 0, _WIDE_STEP), ratio(0, 1, _WIDE_STEP), diagonal)


def _curvature(grey: np.ndarray, down: int, across: int) -> float:
    def moved(times: int) -> np.ndarray:
        top, left = _WIDE_STEP + times * down, _WIDE_STEP + times * across
        return grey[top:, left:][: len(grey) - 2 * _WIDE_STEP, : grey.shape[1] - 2 * _WIDE_STEP]

    return float(np.abs(moved(-1) - 2 * moved(0) + moved(1)).mean())
