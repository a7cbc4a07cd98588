"""Image files, as their owners see them: upright, 8-bit colour."""

import os
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from ..errors import FileError

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".gif", ".ppm", ".pgm"}
)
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
    with _opened(path) as image:
        if image.mode == "F":
            raise FileError(
                path, "has floating-point pixels, whose range is unknown; save it with 8 or 16 bits"
            )
        orientation = _orientation(image)
        if image.mode.startswith("I"):  # Pillow would clip these at 255
            image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
        image.info.pop("transparency", None)
        return orientation.turn(np.asarray(image if image.mode == "RGB" else image.convert("RGB")))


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
        return _orientation(image).turn(
            values if values.dtype.kind in "iu" else (values * 1).astype(np.int32)
        )


def check_image(path: str | Path) -> Header:
    """Raise if the file is missing, empty, cut short or too large. A sound JPEG or PNG is not decoded."""
    with _opened(path) as image:
        ending = _ENDINGS.get(image.format or "", b"")
        with Path(path).open("rb") as file:
            file.seek(-len(ending), os.SEEK_END)
            if not ending or file.read() != ending:  # cameras append data too, so only decoding can tell
                image.load()
        orientation = _orientation(image)
        return Header(image.size[::-1] if orientation.transpose else image.size, orientation)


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
