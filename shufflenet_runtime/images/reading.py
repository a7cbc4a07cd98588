"""Image files, as their owners see them: upright, opaque, 8-bit colour."""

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
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B"}  # for each byte order

Source = str | Path | bytes  # a file, or its content


class Orientation(NamedTuple):
    """What makes stored pixels upright: swap the axes, then mirror."""

    transpose: bool = False
    mirror_x: bool = False
    mirror_y: bool = False

    def turn(self, pixels: np.ndarray) -> np.ndarray:
        """The stored pixels, upright."""
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return np.ascontiguousarray(pixels[:: -1 if self.mirror_y else 1, :: -1 if self.mirror_x else 1])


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
    """An image as its file has it."""

    colours: np.ndarray  # with an axis of one for grey, or of three; of any integer type, and not yet turned
    alpha: np.ndarray | None  # 8-bit
    size: Size  # upright and in full, even if ``colours`` came at a reduced scale
    orientation: Orientation

    @classmethod
    def of_layers(cls, layers: np.ndarray, orientation: Orientation = _UPRIGHT, size: Size | None = None) -> "Stored":
        """From one, three or four channels. ``size`` is that of the stored pixels, if these are reduced."""
        size = size or Size.of_shape(layers.shape)
        alpha = (layers[..., 3] >> 8 * (layers.itemsize - 1)).astype(np.uint8) if layers.shape[2] == 4 else None
        return cls(
            layers[..., :3], alpha, Size(size.height, size.width) if orientation.transpose else size, orientation
        )

    def pixels(self, levels: Sequence[float] | None = None) -> np.ndarray:
        """Upright, opaque, 8-bit colour. ``levels`` are the values of black and white in a deeper image."""
        pixels = self.colours if self.colours.dtype == np.uint8 else tones.to_8_bits(self.colours, levels)
        pixels = pixels if self.alpha is None else tones.flatten(pixels, self.alpha)
        return self.orientation.turn(pixels if pixels.shape[2] == 3 else np.concatenate([pixels] * 3, 2))


def read_image(source: Source, levels: Sequence[float] | None = None, page: int | None = None) -> np.ndarray:
    """Height x width x RGB."""
    return decode(source, page).pixels(levels)


def read_bgr(source: Source, levels: Sequence[float] | None = None, page: int | None = None) -> np.ndarray:
    """Height x width x BGR, as OpenMMLab has its images."""
    return decode(source, page, bgr=True).pixels(levels)


def decode(
    source: Source, page: int | None = None, least_side: int = 0, bgr: bool = False, halves_to: Size | None = None
) -> Stored:
    """Read a file whole, and raise if it is damaged. A TIFF stack needs its ``page``, counted from 0.

    With ``least_side``, a JPEG may come at a reduced scale, which is quicker. With ``halves_to``, it
    is halved up to three times, while it stays at least that size.
    """
    with opened(source, page) as image:
        orientation, size, least = orientation_of(image), Size(*image.size), Size(least_side, least_side)
        if halves_to:
            image.draft(None, halves_to[::-1] if orientation.transpose else halves_to)
            least = Size(*image.size)
        if (layers := None if page else _decode_quickly(image, source, least, bgr)) is not None:
            return Stored.of_layers(layers, orientation, size)
        deep = _has_16_bit_colours(image)
        load_checked(image, source)
        layers = _layers(image, _name(source))
        if deep:
            layers = layers.astype(np.uint16) << 8 | _low_bytes(source, page)
        if bgr and layers.shape[2] > 1:
            layers = layers.take([2, 1, 0, 3][: layers.shape[2]], 2)
        return Stored.of_layers(layers, orientation, size)


def from_pillow(image: Image.Image) -> Stored:
    """An image that the caller has opened or made."""
    name = getattr(image, "filename", "") or "the image"
    with _reporting(name):
        if not 0 < image.width * image.height <= MAX_PIXELS:
            raise FileError(name, f"is {Size(*image.size)}; the limit is {MAX_PIXELS:,} pixels")
        if isinstance(image, ImageFile.ImageFile) and image.tile:  # not yet decoded
            if image.fp is None:
                raise FileError(name, "was closed before its pixels were read")
            if _has_16_bit_colours(image):
                image.fp.seek(0)
                return decode(image.fp.read(), image.tell())
        orientation = orientation_of(image)
        return Stored.of_layers(_layers(image, name), orientation)


def _layers(image: Image.Image, name: str | Path) -> np.ndarray:
    if image.mode == "F":
        raise FileError(name, "has floating-point pixels, of unknown range; save it with 8 or 16 bits")
    if image.mode.startswith("I"):
        return np.asarray(image)[..., None]
    mode = "RGBA" if image.has_transparency_data else "RGB"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _decode_quickly(image: ImageFile.ImageFile, source: Source, least: Size, bgr: bool) -> np.ndarray | None:
    """Where a library is at hand that beats Pillow. simplejpeg also reports the damage that Pillow passes over."""

    def content() -> bytes:
        return source if isinstance(source, bytes) else Path(source).read_bytes()

    if image.format in ("JPEG", "MPO") and (simplejpeg := installed("simplejpeg")):
        # libjpeg-turbo writes aligned rows past the cache, which would slow whatever reads them next.
        unaligned = np.empty(3 * image.width * image.height + 8, np.uint8)[8:]
        try:
            pixels = simplejpeg.decode_jpeg(
                content(), "BGR" if bgr else "RGB", min_height=least.height, min_width=least.width, buffer=unaligned
            )
        except ValueError as complaint:
            if _is_damage(str(complaint), content()):
                raise
            return None
        return None if image.mode == "CMYK" else pixels
    plain_png = image.format == "PNG" and image.mode == "RGB" and not image.has_transparency_data
    if plain_png and not _has_16_bit_colours(image) and (opencv := sys.modules.get("cv2")):  # not worth importing
        flags = opencv.IMREAD_COLOR | opencv.IMREAD_IGNORE_ORIENTATION
        pixels = opencv.imdecode(np.frombuffer(content(), np.uint8), flags)
        return pixels if bgr or pixels is None else opencv.cvtColor(pixels, opencv.COLOR_BGR2RGB)
    return None


def _has_16_bit_colours(image: ImageFile.ImageFile) -> bool:
    if image.format == "PPM" and image.tile[0].args == ("RGB", 65535):  # plain big-endian values
        image.tile = [image.tile[0]._replace(codec_name="raw", args="RGB;16B")]
    layout = str(image.tile[0].args) if image.tile and image.format in ("PNG", "TIFF", "PPM") else ""
    return bool(re.search(r"\b(RGB[AX]?|[RGB]);16[BLN]", layout))


def _low_bytes(source: Source, page: int | None) -> np.ndarray:
    """Pillow keeps only the high byte of a 16-bit colour. Told the other byte order, it keeps the low one."""
    with opened(source, page) as image:
        _has_16_bit_colours(image)
        for number, tile in enumerate(image.tile):
            layout, *rest = [tile.args] if isinstance(tile.args, str) else tile.args or ()
            swapped = layout[:-1] + _OTHER_BYTE[layout[-1]]
            image.tile[number] = tile._replace(args=(swapped, *rest) if rest else swapped)
        return _layers(image, _name(source))


def _is_damage(complaint: str, content: bytes) -> bool:
    """libjpeg also complains of harmless things, such as odd headers and padding."""
    if surplus := _JPEG_SURPLUS.search(complaint):
        count, end = int(surplus[1]), content.rfind(b"\xff\xd9")
        return count > _WEBCAM_SURPLUS and len(set(content[end - count : end])) > 1
    return bool(_JPEG_DAMAGE.search(complaint))


def load_checked(image: ImageFile.ImageFile, source: Source) -> None:
    """Decode with Pillow, which by itself passes over a PNG's checksums."""
    if image.format == "PNG":
        with Image.open(_openable(source)) as again:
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
    """As its EXIF data gives it."""
    if "exif" not in image.info:  # looking further would decode a PNG; Pillow turns a TIFF by itself
        return Orientation()
    return _BY_EXIF_VALUE.get(image.getexif().get(ExifTags.Base.Orientation, 1), Orientation())


@contextmanager
def opened(source: Source, page: int | None = None) -> Iterator[ImageFile.ImageFile]:
    """The file in Pillow, not yet decoded. Whatever goes wrong inside becomes a ``FileError``."""
    with _reporting(name := _name(source)):
        if not isinstance(source, bytes) and not Path(source).is_file():  # opening a pipe would wait for ever
            if may_hold_secrets(source):
                raise FileError(name, "is not a file; fetch the image yourself, or open a camera's URL with `stream`")
            raise FileError(name, "is not a file" if Path(source).exists() else "is missing")
        try:
            image = _identified(source)
        except UnidentifiedImageError:
            size = len(source) if isinstance(source, bytes) else Path(source).stat().st_size
            advice = "; pip install pillow-heif to read it" * str(name).lower().endswith((".heic", ".heif"))
            raise FileError(name, f"is not an image that Pillow can open{advice}" if size else "is empty") from None
        with image:
            if page is None and image.format == "TIFF" and (pages := _page_count(image, name)) > 1:
                raise FileError(name, f"is a stack of {pages} pages, where one image is needed")
            if image.tell() != (page or 0):
                image.seek(page or 0)
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image


def _identified(source: Source) -> ImageFile.ImageFile:
    with suppress(UnidentifiedImageError):
        return Image.open(_openable(source), formats=_COMMON_FORMATS)
    return Image.open(_openable(source), formats=_other_formats())


@cache
def _other_formats() -> tuple[str, ...]:
    if heif := installed("pillow_heif"):
        heif.register_heif_opener()
    Image.init()
    return tuple(name for name in Image.ID if name not in _COMMON_FORMATS + _REFUSED_FORMATS)


def _name(source: Source) -> str | Path:
    return "the image's bytes" if isinstance(source, bytes) else source


def _openable(source: Source) -> str | Path | io.BytesIO:
    return io.BytesIO(source) if isinstance(source, bytes) else source


@contextmanager
def _reporting(name: str | Path) -> Iterator[None]:
    try:
        yield
    except FileError:
        raise
    except Image.DecompressionBombError:
        raise FileError(name, f"has more than {MAX_PIXELS:,} pixels") from None
    except Image.DecompressionBombWarning as warning:  # which the host program has made an error
        raise FileError(name, str(warning)) from None
    except (OSError, SyntaxError, ValueError, TypeError, LookupError, EOFError, RuntimeError, struct.error) as error:
        raise FileError(
            name, f"is truncated or damaged ({getattr(error, 'strerror', '') or str(error).strip()})"
        ) from None
