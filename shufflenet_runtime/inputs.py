"""Whatever a caller has for an image, as an array."""

import os
from collections.abc import Sequence

import numpy as np
from PIL import Image

from .errors import InputError
from .images import MAX_PIXELS, Stored, decode, from_pillow
from .optional import installed

ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray


def as_rgb(image: ImageLike, levels: Sequence[float] | None = None, from_bgr: bool = False) -> np.ndarray:
    """Upright, opaque, 8-bit RGB. ``levels`` are the values of black and white in a deeper image."""
    if isinstance(image, np.ndarray):
        rgb = _from_array(image).pixels(levels)
        if not from_bgr:
            return rgb
        opencv = installed("cv2")  # many times quicker than NumPy at this
        return opencv.cvtColor(rgb, opencv.COLOR_BGR2RGB) if opencv else np.ascontiguousarray(rgb[..., ::-1])
    if isinstance(image, Image.Image):
        return from_pillow(image).pixels(levels)
    if isinstance(image, bytes | bytearray | memoryview):
        return decode(bytes(image)).pixels(levels)
    if isinstance(image, str | os.PathLike):
        return decode(os.fspath(image)).pixels(levels)
    raise InputError(f"an image must be a path, bytes, a PIL image or an array; got {type(image).__name__}")


def _from_array(array: np.ndarray) -> Stored:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    layers = array[..., None] if array.ndim == 2 else array
    shaped = layers.ndim == 3 and layers.shape[2] in (1, 3, 4) and 0 < layers.shape[0] * layers.shape[1] <= MAX_PIXELS
    if not (shaped and array.dtype in (np.uint8, np.uint16)):
        raise InputError(
            "an image's array must be height x width, or that x 1, 3 or 4, of uint8 or uint16; "
            f"got {array.shape} of {array.dtype}"
        )
    return Stored.of_layers(layers)
