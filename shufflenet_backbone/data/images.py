"""Image files, as their owners see them: upright, 8-bit colour."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import FileError

MAX_PIXELS = 150_000_000
# The last three cannot be read. They are listed so that such photos are reported, and not passed over.
SUFFIXES = frozenset(".jpg .jpeg .jfif .png .bmp .tif .tiff .webp .gif .ppm .pgm .heic .heif .avif".split())  # noqa: SIM905
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_ENDINGS = {"JPEG": b"\xff\xd9", "MPO": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}

warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS is enforced instead


class Orientation(NamedTuple):
    """What makes stored pixels upright: swap the axes, then mirror."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    def turn(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return np.ascontiguousarray(pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1])


_BY_EXIF_VALUE = {
    2: Orientation(mirror_x=True),
    3: Orientation(mirror_x=True, mirror_y=True),
    4: Orientation(mirror_y=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, mirror_x=True),
    7: Orientation(transpose=True, mirror_x=True, mirror_y=True),
    8: Orientation(transpose=True, mirror_y=True),
}


class Header(NamedTuple):
    size: tuple[int, int]  # width and height, upright
    orientation: Orientation


def read_image(path: str | Path) -> np.ndarray:
    """Height x width x RGB. Transparency is dropped."""
    return cv2.cvtColor(read_bgr(path), cv2.COLOR_BGR2RGB)


def read_bgr(path: str | Path) -> np.ndarray:
    with _opened(path) as image:
        orientation, pixels = _orientation(image), None
        if image.mode == "RGB" and _ends_properly(image):  # OpenCV is 10% quicker on JPEG, and 25% on PNG
            pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
        if pixels is None:
            if image.mode == "F":
                raise FileError(path, "has floating-point pixels, of unknown range; save it with 8 or 16 bits")
            if image.mode.startswith("I"):  # Pillow would clip these at 255
                image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
            image.info.pop("transparency", None)
            pixels = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
        return orientation.turn(pixels)


def read_indices(path: str | Path) -> np.ndarray:
    """A mask's values: its palette indices, or its grey levels."""
    with _opened(path) as image:
        if image.format == "JPEG":
            raise FileError(path, "is a JPEG, which blurs class values; save masks as PNG")
        values = np.asarray(image)
        if values.ndim == 3:
            if image.mode not in ("LA", "PA") and (values[..., :3] != values[..., :1]).any():
                raise FileError(path, "is a colour picture; a mask must hold class indices (grey or palette)")
            values = values[..., 0]
        return _orientation(image).turn(values if values.dtype.kind in "iu" else (values * 1).astype(np.int32))


def check_image(path: str | Path) -> Header:
    """Raise if the file is missing, empty, cut short or too large. A sound JPEG or PNG is not decoded."""
    with _opened(path) as image:
        if not _ends_properly(image):  # cameras append data too, so only decoding can tell
            image.load()
        orientation = _orientation(image)
        return Header(image.size[::-1] if orientation.transpose else image.size, orientation)


def _ends_properly(image: Any) -> bool:
    if (ending := _ENDINGS.get(image.format)) is None:
        return False
    image.fp.seek(-len(ending), os.SEEK_END)  # Pillow seeks again before it decodes
    return bool(image.fp.read() == ending)


def _orientation(image: Image.Image) -> Orientation:
    if "exif" not in image.info:  # looking further would decode a PNG; Pillow turns a TIFF by itself
        return Orientation()
    return _BY_EXIF_VALUE.get(image.getexif().get(ExifTags.Base.Orientation, 1), Orientation())


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except FileError:
        raise
    except Image.DecompressionBombError:
        raise FileError(path, f"has more than {MAX_PIXELS:,} pixels") from None
    except FileNotFoundError:
        raise FileError(path, "is missing") from None
    except UnidentifiedImageError:
        cause = f"is not an image in one of these formats: {', '.join(_FORMATS)}"
        raise FileError(path, cause if Path(path).stat().st_size else "is empty") from None
    except (OSError, SyntaxError, ValueError, EOFError, struct.error) as error:
        raise FileError(path, f"is truncated or unreadable ({error})") from None
