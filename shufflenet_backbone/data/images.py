"""Image files, as their owners see them: upright, opaque, 8-bit colour."""

import re
import struct
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..errors import FileError
from . import tones

MAX_PIXELS = 150_000_000
MAX_PAGES = 10_000
# Those after .pnm cannot be read. They are listed so that such photos are reported, and not passed over.
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .bmp .tif .tiff .webp .gif .ppm .pgm .pnm "  # noqa: SIM905
    ".heic .heif .avif .jp2 .jxl .tga .exr .dcm".split()
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM")
_JPEG_DAMAGE = re.compile(r"premature end|bad \w+ code|instead of RST|marker type|file structure", re.IGNORECASE)
_JPEG_SURPLUS = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
_WEBCAM_SURPLUS = 8  # bytes; sound frames from webcams often have a few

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


class Stored(NamedTuple):
    """An image as its file has it."""

    colours: np.ndarray  # BGR, or grey with an axis of one; of any integer type, and not yet turned
    alpha: np.ndarray | None  # 8-bit
    size: tuple[int, int]  # the full width and height, upright
    orientation: Orientation

    def bgr(self, levels: Sequence[float] | None = None) -> np.ndarray:
        """Upright, opaque and 8-bit. ``levels`` are the values of black and white in a deeper image."""
        pixels = self.colours if self.colours.dtype == np.uint8 else tones.to_8_bits(self.colours, levels)
        pixels = pixels if self.alpha is None else tones.flatten(pixels, self.alpha)
        return self.orientation.turn(pixels if pixels.shape[2] == 3 else cv2.cvtColor(pixels, cv2.COLOR_GRAY2BGR))


def read_image(path: str | Path, levels: Sequence[float] | None = None, page: int | None = None) -> np.ndarray:
    """Height x width x RGB."""
    return cv2.cvtColor(read_bgr(path, levels, page), cv2.COLOR_BGR2RGB)


def read_bgr(path: str | Path, levels: Sequence[float] | None = None, page: int | None = None) -> np.ndarray:
    """Height x width x BGR."""
    return decode(path, page).bgr(levels)


def decode(path: str | Path, page: int | None = None, least_side: int = 0) -> Stored:
    """Read a file whole, and raise if it is damaged. A TIFF stack needs its ``page``, counted from 0.

    With ``least_side``, a JPEG may come at a reduced scale, which is quicker.
    """
    with opened(path, page) as image:
        orientation, alpha = orientation_of(image), None
        size = image.size[::-1] if orientation.transpose else image.size
        if image.mode == "F":
            raise FileError(path, "has floating-point pixels, of unknown range; save it with 8 or 16 bits")
        colours = _decode_quickly(image, Path(path), page or 0, least_side)
        if colours is None:
            load_checked(image, path)
            if image.mode.startswith("I"):
                colours = np.asarray(image)[..., None]
            elif image.has_transparency_data:
                colours = cv2.cvtColor(np.asarray(image.convert("RGBA")), cv2.COLOR_RGBA2BGRA)
            else:
                colours = cv2.cvtColor(np.asarray(image.convert("RGB")), cv2.COLOR_RGB2BGR)
        if colours.shape[2] == 4:
            colours, alpha = colours[..., :3], (colours[..., 3] >> 8 * (colours.itemsize - 1)).astype(np.uint8)
        return Stored(colours, alpha, size, orientation)


def _decode_quickly(image: ImageFile.ImageFile, path: Path, page: int, least_side: int) -> np.ndarray | None:
    """BGR or BGRA, for the files that Pillow would decode more slowly, without seeing damage, or to fewer bits."""
    if image.format in ("JPEG", "MPO"):
        content = path.read_bytes()
        try:
            pixels = simplejpeg.decode_jpeg(content, "BGR", min_height=least_side, min_width=least_side)
        except ValueError as complaint:
            if _is_damage(str(complaint), content):
                raise
            return None
        return None if image.mode == "CMYK" else pixels
    layout = str(image.tile[0].args) if image.tile and image.format in ("PNG", "TIFF", "PPM") else ""
    if image.mode.startswith("RGB") and (";16" in layout or (image.format == "PPM" and "65535" in layout)):
        _, pages = cv2.imdecodemulti(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED, range=(page, page + 1))
        if not pages:
            raise ValueError("its 16-bit colours cannot be decoded")
        return np.atleast_3d(pages[0])[..., : len(image.mode.removesuffix("X"))]
    if image.format == "PNG" and image.mode == "RGB" and not (page or image.has_transparency_data):
        return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION)
    return None


def _is_damage(complaint: str, content: bytes) -> bool:
    """libjpeg also complains of harmless things, such as odd headers and padding."""
    if surplus := _JPEG_SURPLUS.search(complaint):
        count, end = int(surplus[1]), content.rfind(b"\xff\xd9")
        return count > _WEBCAM_SURPLUS and len(set(content[end - count : end])) > 1
    return bool(_JPEG_DAMAGE.search(complaint))


def load_checked(image: ImageFile.ImageFile, path: str | Path) -> None:
    """Decode with Pillow, which by itself passes over a PNG's checksums."""
    if image.format == "PNG":
        with Image.open(path) as again:
            again.verify()
    image.load()


def is_image(path: str | Path) -> bool:
    """Whether a file of any name starts as a readable image does."""
    try:
        with opened(path, page=0):
            return True
    except FileError:
        return False


def page_count(path: str | Path) -> int:
    """The pages of a TIFF stack, or the frames of an animation."""
    with opened(path, page=0) as image:
        return _page_count(image, path)


def _page_count(image: ImageFile.ImageFile, path: str | Path) -> int:
    """A photo's further pictures are previews and depth maps, and so are a TIFF's reduced ones."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return 1
    for count in range(1, MAX_PAGES + 1):
        try:
            image.seek(count)
        except EOFError:
            return count
        if image.format == "TIFF" and image.getexif().get(ExifTags.Base.NewSubfileType, 0) & 0b101:
            return count
    raise FileError(path, f"has more than {MAX_PAGES:,} pages")


def orientation_of(image: Image.Image) -> Orientation:
    if "exif" not in image.info:  # looking further would decode a PNG; Pillow turns a TIFF by itself
        return Orientation()
    return _BY_EXIF_VALUE.get(image.getexif().get(ExifTags.Base.Orientation, 1), Orientation())


@contextmanager
def opened(path: str | Path, page: int | None = None) -> Iterator[ImageFile.ImageFile]:
    """The file in Pillow, not yet decoded. Whatever goes wrong inside becomes a ``FileError``."""
    try:
        if not Path(path).is_file():  # opening a pipe would wait for ever
            raise FileError(path, "is not a file" if Path(path).exists() else "is missing")
        with Image.open(path, formats=_FORMATS) as image:
            if page is None and image.format == "TIFF" and (pages := _page_count(image, path)) > 1:
                raise FileError(path, f"is a stack of {pages} pages, where one image is needed")
            if image.tell() != (page or 0):
                image.seek(page or 0)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except FileError:
        raise
    except Image.DecompressionBombError:
        raise FileError(path, f"has more than {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        cause = f"is not an image in one of these formats: {', '.join(_FORMATS)}"
        raise FileError(path, cause if Path(path).stat().st_size else "is empty") from None
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, struct.error, cv2.error) as error:
        raise FileError(path, f"is truncated or damaged ({str(error).strip()})") from None
