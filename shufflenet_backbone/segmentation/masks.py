"""Reading a mask's values, however its file stores them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from shufflenet_runtime.images.reading import load_checked, opened, orientation_of, read_image

from ..errors import FileError
from .colour_tables import Colour, rows_of

WHITE = 255
_MOST_SHOWN = 32
COLOUR_PICTURE = "is a colour picture; add a table of the classes' colours, with lines such as 'road 128 64 128'"


class StoredMask(NamedTuple):
    """A mask as its file holds it, before its values are mapped to classes."""

    values: np.ndarray  # uint8, upright: grey levels or palette indices
    palette: np.ndarray | None  # 256 x RGBA
    one_bit: bool

    def greys(self) -> np.ndarray:
        """The values as they look, for a palette that only packs grey levels."""
        return self.values if self.palette is None else self.palette[:, 0][self.values]


def read_mask(path: str | Path, colours: tuple[Colour, ...] = ()) -> StoredMask:
    """Read a mask, or raise ``FileError`` for a file that cannot hold class values, such as a JPEG.

    With a table of ``colours``, a pixel's value is its colour's row.
    """
    with opened(path) as image:
        if image.format == "JPEG":
            raise FileError(path, "is a JPEG, which blurs class values; save masks as PNG")
        load_checked(image, path)
        all_grey = all(min(colour) == max(colour) for colour in colours)
        if colours and (image.mode in ("P", "PA", "RGB", "RGBA") or all_grey):
            rgba = np.asarray(image.convert("RGBA"))
            rows = rows_of(rgba * (rgba[..., 3:] > 0), colours)
            return StoredMask(orientation_of(image).turn(rows), None, one_bit=False)
        values = np.asarray(image)
        if values.ndim == 3:
            values = values[..., 0] if image.mode == "PA" else _from_layers(np.asarray(image.convert("RGBA")), path)
        if values.dtype != np.uint8:
            if not (0 <= values.min() <= values.max() <= WHITE and (values % 1 == 0).all()):
                raise FileError(path, f"has values that no class has: from {values.min()} to {values.max()}")
            values = (values * 1).astype(np.uint8)  # Pillow stores True as 255
        palette = _palette(image) if image.mode.startswith("P") else None
        return StoredMask(orientation_of(image).turn(values), palette, one_bit=image.mode == "1")


def contents_in_words(paths: Sequence[str]) -> str:
    """The values or the colours that these masks hold."""
    values, colours = set[int](), set[tuple[int, ...]]()
    for path in paths:
        try:
            values.update(np.unique(read_mask(path).values).tolist())
        except FileError as error:
            if error.cause != COLOUR_PICTURE:
                raise
            colours.update(map(tuple, np.unique(read_image(path)[::4, ::4].reshape(-1, 3), axis=0).tolist()))
    found = sorted(colours) if colours else sorted(values)
    shown = ", ".join(map(str, found[:_MOST_SHOWN])) + ", ..." * (len(found) > _MOST_SHOWN)
    return f"the {'colours' if colours else 'values'} {shown}"


def is_colour_picture(path: str) -> bool:
    """Whether it can be read only through a table of colours."""
    try:
        read_mask(path)
    except FileError as error:
        return error.cause == COLOUR_PICTURE
    return False


def _palette(image: Image.Image) -> np.ndarray:
    image.apply_transparency()
    colours = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
    return np.pad(colours, ((0, 256 - len(colours)), (0, 0))).astype(np.uint8)


def _from_layers(rgba: np.ndarray, path: str | Path) -> np.ndarray:
    """Grey levels. On a transparent layer, what is not painted is 0, and paint of one colour or of black is white."""
    greys, painted = rgba[..., 0], rgba[..., 3] > WHITE // 2
    colours = rgba[painted][:, :3]
    coloured = (colours != colours[:, :1]).any()
    if not painted.all() and (colours == colours[:1]).all() and (coloured or not colours.any()):
        return painted * np.uint8(WHITE)
    if coloured:
        raise FileError(path, COLOUR_PICTURE)
    if painted.all():
        return greys
    if not colours.all() or rgba[..., 3].max() not in (0, WHITE):
        raise FileError(path, "its classes could be in its grey levels or in its transparency; save it without alpha")
    return greys * painted
