"""Reads image files as their owners see them: upright, opaque, and in 8-bit colour."""

import io
import re
import struct
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from ..addresses import may_hold_secrets
from ..errors import FileError
from ..geometry import Size
from ..optional import installed
from . import tones

MAX_PIXELS = 150_000_000
MAX_PAGES = 10_000
# A file with one of these is an image, even if it cannot be read. It is then reported, and not passed over.
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .bmp .tif .tiff .webp .gif .ppm .pgm .pnm "  # noqa: SIM905
    ".heic .heif .avif .jp2 .jxl .tga .exr .dcm".split()
)
_COMMON_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM")  # Pillow takes a while to load the others
# EPS would run Ghostscript, and Pillow knows the rest only by their headers.
_REFUSED_FORMATS = ("EPS", "BUFR", "GRIB", "HDF5", "MPEG", "WMF")
_JPEG_DAMAGE = re.compile(r"premature end|bad \w+ code|instead of RST|marker type|file structure", re.IGNORECASE)
_JPEG_SURPLUS = re.compile(r"(\d+) extraneous bytes before marker 0xd[0-79]")
_WEBCAM_SURPLUS = 8  # bytes; sound frames from webcams often have a few
_JPEG_END_MARKER = b"\xff\xd9"
_16_BIT_COLOUR_LAYOUT = re.compile(r"\b(RGB[AX]?|[RGB]);16[BLN]")  # as Pillow names its raw modes
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B"}  # by the last letter of such a name: big, little or native
_REDUCED_OR_MASK = 0b101  # the bits of a TIFF's NewSubfileType that mark a picture as no page of its own
_SIGNS_OF_DAMAGE = (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, RuntimeError, struct.error)

Source = str | Path | bytes  # a file, or its content


class Orientation(NamedTuple):
    """The steps that make stored pixels upright, in order.

    Args:
        transpose: Whether to swap rows and columns.
        mirror_x: Whether then to swap left and right.
        mirror_y: Whether then to swap top and bottom.
    """

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    def turn(self, pixels: np.ndarray) -> np.ndarray:
        """Return the stored pixels upright, as a contiguous array."""
        if self.transpose:
            pixels = pixels.swapaxes(0, 1)
        if self.mirror_x:
            pixels = pixels[:, ::-1]
        if self.mirror_y:
            pixels = pixels[::-1]
        return np.ascontiguousarray(pixels)


_UPRIGHT = Orientation()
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
    """An image as its file has it.

    Args:
        colours: Height x width x 1 for grey, or x 3 for colour. They are of any integer type, and not yet turned.
        alpha: The 8-bit opacity, if the image has any.
        size: The image's size when upright and in full, even if ``colours`` came at a reduced scale.
        orientation: What makes the image upright.
    """

    colours: np.ndarray
    alpha: np.ndarray | None
    size: Size
    orientation: Orientation

    @classmethod
    def of_layers(cls, layers: np.ndarray, orientation: Orientation = _UPRIGHT, size: Size | None = None) -> "Stored":
        """Split an array into colours and opacity.

        Args:
            layers: Height x width x 1, 3 or 4. A fourth channel is the opacity.
            orientation: What makes the array upright.
            size: The full size of the stored pixels, before turning, if the array is at a reduced scale.
        """
        size = size or Size.of_shape(layers.shape)
        if orientation.transpose:
            size = Size(size.height, size.width)
        alpha = None
        if layers.shape[2] == 4:
            surplus_bits = 8 * (layers.itemsize - 1)
            alpha = (layers[..., 3] >> surplus_bits).astype(np.uint8)
        return cls(layers[..., :3], alpha, size, orientation)

    def pixels(self, levels: Sequence[float] | None = None) -> np.ndarray:
        """Return the image upright, opaque, and in 8-bit colour.

        Args:
            levels: The values of black and white in an image of over 8 bits. By default, the image's own.
        """
        pixels = self.colours
        if pixels.dtype != np.uint8:
            pixels = tones.to_8_bits(pixels, levels)
        if self.alpha is not None:
            pixels = tones.flatten(pixels, self.alpha)
        if pixels.shape[2] != 3:
            pixels = np.concatenate([pixels, pixels, pixels], axis=2)
        return self.orientation.turn(pixels)


def read_image(source: Source, levels: Sequence[float] | None = None, page: int | None = None) -> np.ndarray:
    """Read an image as height x width x RGB.

    Args:
        source: A file, or its content.
        levels: The values of black and white in an image of over 8 bits. By default, the image's own.
        page: The page of a TIFF stack or the frame of an animation, counted from 0.
    """
    return decode(source, page).pixels(levels)


def read_bgr(source: Source, levels: Sequence[float] | None = None, page: int | None = None) -> np.ndarray:
    """Read an image as height x width x BGR, as OpenMMLab has its images.

    Args:
        source: A file, or its content.
        levels: The values of black and white in an image of over 8 bits. By default, the image's own.
        page: The page of a TIFF stack or the frame of an animation, counted from 0.
    """
    return decode(source, page, bgr=True).pixels(levels)


def decode(
    source: Source, page: int | None = None, least_side: int = 0, bgr: bool = False, halves_to: Size | None = None
) -> Stored:
    """Read a whole image file. Raise ``FileError`` if it is damaged.

    Args:
        source: A file, or its content.
        page: The page of a TIFF stack or the frame of an animation, counted from 0. A stack must be given one.
        least_side: Let a JPEG come at a reduced scale, which is quicker, with both sides at least this long.
        bgr: Whether to give the colours in OpenCV's order.
        halves_to: Let a JPEG be halved up to three times, while it stays at least this size when upright.
    """
    with opened(source, page) as image:
        orientation = orientation_of(image)
        full_size = Size(*image.size)
        least = Size(least_side, least_side)
        if halves_to:
            stored_halves_to = halves_to[::-1] if orientation.transpose else halves_to
            image.draft(None, stored_halves_to)
            least = Size(*image.size)

        layers = None if page else _decode_quickly(image, source, least, bgr)
        if layers is None:
            layers = _decode_with_pillow(image, source, page, bgr)
        return Stored.of_layers(layers, orientation, full_size)


def from_pillow(image: Image.Image) -> Stored:
    """Read a PIL image that the caller has opened or made."""
    name = getattr(image, "filename", "") or "the image"
    with _as_file_errors(name):
        if not 0 < image.width * image.height <= MAX_PIXELS:
            raise FileError(name, f"is {Size(*image.size)}; the limit is {MAX_PIXELS:,} pixels")
        if isinstance(image, ImageFile.ImageFile) and image.tile:  # not yet decoded
            if image.fp is None:
                raise FileError(name, "was closed before its pixels were read")
            if _has_16_bit_colours(image):
                image.fp.seek(0)
                return decode(image.fp.read(), page=image.tell())
        orientation = orientation_of(image)
        return Stored.of_layers(_layers(image, name), orientation)


def _layers(image: Image.Image, name: str | Path) -> np.ndarray:
    """Return a PIL image's pixels with one channel for deep grey, and otherwise as RGB or RGBA."""
    if image.mode == "F":
        raise FileError(name, "has floating-point pixels, of unknown range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        return np.asarray(image)[..., None]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    return np.asarray(image)


def _decode_with_pillow(image: ImageFile.ImageFile, source: Source, page: int | None, bgr: bool) -> np.ndarray:
    is_deep = _has_16_bit_colours(image)  # it can be told only before the image is loaded
    load_checked(image, source)
    layers = _layers(image, _name(source))
    if is_deep:
        layers = (layers.astype(np.uint16) << 8) | _low_bytes(source, page)
    channels = layers.shape[2]
    if bgr and channels > 1:
        order = [2, 1, 0, 3] if channels == 4 else [2, 1, 0]
        layers = layers.take(order, axis=2)
    return layers


def _decode_quickly(image: ImageFile.ImageFile, source: Source, least: Size, bgr: bool) -> np.ndarray | None:
    """Decode with a library that is quicker than Pillow. Return None if none is at hand for this image."""
    if image.format in ("JPEG", "MPO"):
        return _decode_with_simplejpeg(image, source, least, bgr)
    is_plain_png = image.format == "PNG" and image.mode == "RGB" and not image.has_transparency_data
    if is_plain_png and not _has_16_bit_colours(image):
        return _decode_with_opencv(source, bgr)
    return None


def _decode_with_simplejpeg(image: ImageFile.ImageFile, source: Source, least: Size, bgr: bool) -> np.ndarray | None:
    """Decode a JPEG, or return None to leave it to Pillow. This also reports the damage that Pillow passes over."""
    simplejpeg = installed("simplejpeg")
    if simplejpeg is None:
        return None
    content = _content(source)
    colour_order = "BGR" if bgr else "RGB"
    # libjpeg-turbo writes aligned rows past the cache, which would slow whatever reads them next.
    unaligned = np.empty(3 * image.width * image.height + 8, np.uint8)[8:]
    try:
        pixels = simplejpeg.decode_jpeg(
            content, colour_order, min_height=least.height, min_width=least.width, buffer=unaligned
        )
    except ValueError as complaint:
        if _is_damage(str(complaint), content):
            raise
        return None
    if image.mode == "CMYK":  # it has been checked for damage, but its colours are left to Pillow
        return None
    return pixels


def _decode_with_opencv(source: Source, bgr: bool) -> np.ndarray | None:
    """Decode a PNG, or return None to leave it to Pillow."""
    opencv = sys.modules.get("cv2")  # the gain is not worth importing it for
    if opencv is None:
        return None
    flags = opencv.IMREAD_COLOR | opencv.IMREAD_IGNORE_ORIENTATION
    pixels = opencv.imdecode(np.frombuffer(_content(source), np.uint8), flags)
    if pixels is None or bgr:
        return pixels
    return opencv.cvtColor(pixels, opencv.COLOR_BGR2RGB)


def _has_16_bit_colours(image: ImageFile.ImageFile) -> bool:
    """Return whether an image that is not yet decoded has 16 bits for each colour.

    This also switches such a PPM to Pillow's raw decoder, so that it is read as the other formats are.
    """
    if image.format == "PPM" and image.tile[0].args == ("RGB", 65535):  # plain big-endian values
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
    if not image.tile or image.format not in ("PNG", "TIFF", "PPM"):
        return False
    return bool(_16_BIT_COLOUR_LAYOUT.search(str(image.tile[0].args)))


def _low_bytes(source: Source, page: int | None) -> np.ndarray:
    """Return the low bytes of 16-bit colours. Pillow keeps only the high ones, unless told the wrong byte order."""
    with opened(source, page) as image:
        _has_16_bit_colours(image)  # for its change to a PPM's decoder
        for number, tile in enumerate(image.tile):
            arguments = (tile.args,) if isinstance(tile.args, str) else tile.args
            layout, *other_arguments = arguments or ()
            swapped_layout = layout[:-1] + _OTHER_BYTE_ORDER[layout[-1]]
            new_arguments = (swapped_layout, *other_arguments) if other_arguments else swapped_layout
            image.tile[number] = tile._replace(args=new_arguments)
        return _layers(image, _name(source))


def _is_damage(complaint: str, content: bytes) -> bool:
    """Return whether libjpeg's complaint means damage. It also complains of harmless odd headers and padding."""
    surplus = _JPEG_SURPLUS.search(complaint)
    if surplus is None:
        return bool(_JPEG_DAMAGE.search(complaint))
    count = int(surplus[1])
    end = content.rfind(_JPEG_END_MARKER)
    is_padding = len(set(content[end - count : end])) <= 1
    return count > _WEBCAM_SURPLUS and not is_padding


def load_checked(image: ImageFile.ImageFile, source: Source) -> None:
    """Decode an image with Pillow, and check a PNG's checksums, which Pillow by itself passes over.

    Args:
        image: The image, from ``opened``.
        source: Its file, or that file's content.
    """
    if image.format == "PNG":
        with Image.open(_openable(source)) as second_copy:  # verifying leaves an image unusable
            second_copy.verify()
    image.load()


def is_image(path: str | Path) -> bool:
    """Return whether a file of any name starts as a readable image does."""
    try:
        with opened(path, page=0):
            return True
    except FileError:
        return False


def page_count(path: str | Path) -> int:
    """Return the number of pages in a TIFF stack, or of frames in an animation. Any other image has one."""
    with opened(path, page=0) as image:
        return _page_count(image, path)


def _page_count(image: ImageFile.ImageFile, path: str | Path) -> int:
    """Count an image's pages. A photo's previews and depth maps do not count, nor do a TIFF's reduced pictures."""
    if image.format == "MPO" or not getattr(image, "is_animated", False):
        return 1
    for count in range(1, MAX_PAGES + 1):
        try:
            image.seek(count)
        except EOFError:
            return count
        if image.format == "TIFF" and image.getexif().get(ExifTags.Base.NewSubfileType, 0) & _REDUCED_OR_MASK:
            return count
    raise FileError(path, f"has more than {MAX_PAGES:,} pages")


def orientation_of(image: Image.Image) -> Orientation:
    """Return what makes a PIL image upright, by its EXIF data."""
    if "exif" not in image.info:  # looking further would decode a PNG; Pillow turns a TIFF by itself
        return _UPRIGHT
    exif_value = image.getexif().get(ExifTags.Base.Orientation, 1)
    return _BY_EXIF_VALUE.get(exif_value, _UPRIGHT)


@contextmanager
def opened(source: Source, page: int | None = None) -> Iterator[ImageFile.ImageFile]:
    """Open an image in Pillow without decoding it. Whatever goes wrong inside the block becomes a ``FileError``.

    Args:
        source: A file, or its content.
        page: The page of a TIFF stack or the frame of an animation, counted from 0. A stack must be given one.
    """
    name = _name(source)
    with _as_file_errors(name):
        if not isinstance(source, bytes):
            _check_is_file(source)
        try:
            image = _identified(source)
        except UnidentifiedImageError:
            raise FileError(name, _why_unidentified(source)) from None
        with image:
            if page is None and image.format == "TIFF":
                pages = _page_count(image, name)
                if pages > 1:
                    raise FileError(name, f"is a stack of {pages} pages, where one image is needed")
            wanted_page = page or 0
            if image.tell() != wanted_page:
                image.seek(wanted_page)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image


def _check_is_file(path: str | Path) -> None:
    """Raise ``FileError`` unless the path is an ordinary file. Opening a pipe would wait for ever."""
    if Path(path).is_file():
        return
    if may_hold_secrets(path):
        raise FileError(path, "is not a file; fetch the image yourself, or open a camera's URL with `stream`")
    raise FileError(path, "is not a file" if Path(path).exists() else "is missing")


def _why_unidentified(source: Source) -> str:
    byte_count = len(source) if isinstance(source, bytes) else Path(source).stat().st_size
    if byte_count == 0:
        return "is empty"
    cause = "is not an image that Pillow can open"
    if str(_name(source)).lower().endswith((".heic", ".heif")):
        cause += "; pip install pillow-heif to read it"
    return cause


def _identified(source: Source) -> ImageFile.ImageFile:
    """Open the source in whichever format it has, trying the common formats first."""
    with suppress(UnidentifiedImageError):
        return Image.open(_openable(source), formats=_COMMON_FORMATS)
    return Image.open(_openable(source), formats=_other_formats())


@cache
def _other_formats() -> tuple[str, ...]:
    """Load Pillow's less common formats, and return their names."""
    heif = installed("pillow_heif")
    if heif:
        heif.register_heif_opener()
    Image.init()
    return tuple(name for name in Image.ID if name not in _COMMON_FORMATS + _REFUSED_FORMATS)


def _name(source: Source) -> str | Path:
    return "the image's bytes" if isinstance(source, bytes) else source


def _openable(source: Source) -> str | Path | io.BytesIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source


def _content(source: Source) -> bytes:
    return source if isinstance(source, bytes) else Path(source).read_bytes()


@contextmanager
def _as_file_errors(name: str | Path) -> Iterator[None]:
    """Turn what Pillow raises for a bad image into a ``FileError`` with this name."""
    try:
        yield
    except FileError:
        raise
    except Image.DecompressionBombError:
        raise FileError(name, f"has more than {MAX_PIXELS:,} pixels") from None
    except Image.DecompressionBombWarning as warning:  # which the host program has made an error
        raise FileError(name, str(warning)) from None
    except _SIGNS_OF_DAMAGE as error:
        detail = getattr(error, "strerror", "") or str(error).strip()
        raise FileError(name, f"is truncated or damaged ({detail})") from None
