"""Turns whatever a caller has for an image into an array."""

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
    """An image that has been read, perhaps at a reduced scale.

    Args:
        rgb: Its pixels, as upright, opaque, 8-bit RGB.
        size: The image's own size, which is larger than that of ``rgb`` if it was read at a reduced scale.
        read_again: For such an image, a function that returns its pixels at no less than a given size.
    """

    rgb: np.ndarray
    size: Size
    read_again: Callable[[Size], np.ndarray] | None = None

    @classmethod
    def of_rgb(cls, rgb: np.ndarray) -> "Picture":
        """Return the picture whose pixels, at full scale, are this 8-bit RGB array."""
        return cls(rgb, Size.of_shape(rgb.shape))


ImageLike = str | os.PathLike[str] | bytes | Image.Image | np.ndarray | Picture


def as_picture(
    image: ImageLike, levels: Sequence[float] | None = None, halves_to: Size | None = None, page: int | None = None
) -> Picture:
    """Read an image of any kind that a model takes.

    Args:
        image: A path, a file's bytes, a PIL image, or an array of grey, RGB or RGBA. A ``Picture`` stays as it is.
        levels: The values of black and white in an image of over 8 bits. By default, the image's own.
        halves_to: Let a JPEG be halved up to three times, while it stays at least this size.
        page: The page of a TIFF stack or the frame of an animation, counted from 0.
    """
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

    def read_again(least: Size) -> np.ndarray:
        return as_picture(image, levels, least, page).rgb

    return Picture(rgb, stored.size, read_again)


def as_rgb(image: ImageLike, levels: Sequence[float] | None = None, from_bgr: bool = False) -> np.ndarray:
    """Return an image's pixels as upright, opaque, 8-bit RGB.

    Args:
        image: A path, a file's bytes, a PIL image, or an array of grey, RGB or RGBA.
        levels: The values of black and white in an image of over 8 bits. By default, the image's own.
        from_bgr: Whether the image has its colours in OpenCV's order.
    """
    pixels = as_picture(image, levels).rgb
    if not from_bgr:
        return pixels
    opencv = installed("cv2")
    if opencv:  # it is many times quicker than NumPy at this
        return opencv.cvtColor(pixels, opencv.COLOR_BGR2RGB)
    return np.ascontiguousarray(pixels[..., ::-1])


def _from_array(array: np.ndarray) -> Stored:
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    layers = array[..., None] if array.ndim == 2 else array
    if not _is_image_shape(layers.shape) or array.dtype not in (np.uint8, np.uint16):
        raise InputError(
            "an image's array must be height x width, or that x 1, 3 or 4, of uint8 or uint16; "
            f"got {array.shape} of {array.dtype}"
        )
    return Stored.of_layers(layers)


def _is_image_shape(shape: tuple[int, ...]) -> bool:
    if len(shape) != 3:
        return False
    height, width, channels = shape
    return channels in (1, 3, 4) and 0 < height * width <= MAX_PIXELS
