"""Whether a face shows enough to tell whose it is. To an embedder, all poor faces look alike."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from .faces import TEMPLATE_SIDE, Face

USUAL_CONTRAST = 90  # grey levels. Nine in ten of LFW's faces span more
MOST_BURNT_OUT = 0.5  # the share of a face that may be white
_MIDDLE_GREY = 125
_WIDE_STEP = 4


class Standard(NamedTuple):
    """The least that a face must have."""

    width: float  # in the image's pixels
    brightness: float  # of its lightest parts
    contrast: float  # between those and its darkest
    sharpness: float


# Between strangers who are both just this poor, false accepts are about as rare as between good photos.
TO_NAME = Standard(width=24, brightness=45, contrast=30, sharpness=0.11)
TO_ENROL = Standard(width=32, brightness=60, contrast=45, sharpness=0.12)


def fault_of(face: Face, least: Standard) -> str | None:
    """Why the face is not good enough, in a few words; or None if it is."""
    width = face.box[2] - face.box[0]
    if width < least.width:
        return f"is only {width:.0f} pixels across, where {least.width} are needed"
    grey = _features(face.crop)
    darkest, brightest = _extremes(grey)
    if brightest < least.brightness:
        return "is too dark"
    if brightest - darkest < least.contrast or (grey > 250).mean() > MOST_BURNT_OUT:
        return "has too little contrast"
    if _sharpness(grey) < least.sharpness:
        return "is too blurred"
    return None


def in_usual_light(crop: np.ndarray) -> np.ndarray:
    """The crop, with its contrast raised if it is dim or hazy. Otherwise that would be what two strangers share."""
    darkest, brightest = _extremes(_features(crop))
    gain = USUAL_CONTRAST / max(brightest - darkest, 1)
    if gain <= 1:
        return crop
    middle = (darkest + brightest) / 2
    new_middle = _MIDDLE_GREY + (middle - _MIDDLE_GREY) / gain**2
    return ((crop - np.float32(middle)) * np.float32(gain) + np.float32(new_middle)).clip(0, 255).astype(np.uint8)


def _features(crop: np.ndarray) -> np.ndarray:
    """From the brows to the mouth, in grey, at half the template's scale."""
    height, width = crop.shape[:2]
    scale = min(width, height) / TEMPLATE_SIDE
    box = np.array([-32, -24, 32, 48]) * scale + np.array([width, height] * 2) / 2
    grey = Image.fromarray(crop).convert("L").resize((32, 36), Image.Resampling.BOX, tuple(box.tolist()))
    return np.asarray(grey, np.float32)


def _extremes(grey: np.ndarray) -> tuple[float, float]:
    ordered = np.sort(grey, axis=None)
    return float(ordered[len(ordered) // 20]), float(ordered[-len(ordered) // 20])


def _sharpness(grey: np.ndarray) -> float:
    """How much the face curves over one step, beside over several, along its more blurred direction.

    It does not depend on the light. A sharp face has about 0.17, and the ratio falls towards 1/16 with blur.
    """
    smooth = grey[:-1, :-1] + grey[1:, :-1] + grey[:-1, 1:] + grey[1:, 1:]  # so that noise does not pass for detail
    return min(_curvature(rows, 1) / (_curvature(rows, _WIDE_STEP) + 1e-3) for rows in (smooth, smooth.T))


def _curvature(grey: np.ndarray, step: int) -> float:
    first, last = _WIDE_STEP, len(grey) - _WIDE_STEP
    above, middle, below = (grey[first + shift : last + shift, _WIDE_STEP:-_WIDE_STEP] for shift in (-step, 0, step))
    return float(np.abs(above - 2 * middle + below).mean())
