"""Whatever a caller has for an image, as an array."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..errors import InputError
from ..geometry import Size
from ..optional import installed
from .reading import MAX_PIXELS, Stored, decode, from_pillow


@dataclass(frozen=True)
class Picture:
    """Upright, opaque, 8-bit RGB; and the image's own size, which is larger if it was read at a reduced scale."""

    rgb: np.ndarray
    size: Size
    read_again: Callable[[Size], np.ndarray] | None = None  # a reduced one's pixels, at no less than a given size


ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Picture


def as_picture(
    image: ImageLike, levels: Sequence[float] | None = None, halves_to: Size | None = None, page: int | None = None
) -> Picture:
    """``levels`` are the values of black and white in an image of over 8 bits. The rest is as for ``decode``."""
    if isinstance(image, Picture):
        return image
    if isinstance(image, np.ndarray):
        stored = _from_array(image)
    elif isinstance(image, Image.Image):
        stored = from_pillow(image)
    elif isinstance(image, bytes | bytearray | memoryview):
        stored = decode(bytes(image), page, halves_to=halves_to)
    elif isinstance(image, str | os.PathLike):
        stored = decode(os.fspath(image), page, halves_to=halves_to)
    else:
        raise InputError(f"an image must be a path, bytes, a PIL image or an array; got {type(image).__name__}")
    rgb = stored.pixels(levels)
    if Size.of_shape(rgb.shape) == stored.size:
        return Picture(rgb, stored.size)
    return Picture(rgb, stored.size, lambda least: as_picture(image, levels, least, page).rgb)


def as_rgb(image: ImageLike, levels: Sequence[float] | None = None, from_bgr: bool = False) -> np.ndarray:
    """The whole image's pixels."""
    rgb = as_picture(image, levels).rgb
    if not from_bgr:
        return rgb
    opencv = installed("cv2")  # many times quicker than NumPy at this
    return opencv.cvtColor(rgb, opencv.COLOR_BGR2RGB) if opencv else np.ascontiguousarray(rgb[..., ::-1])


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
