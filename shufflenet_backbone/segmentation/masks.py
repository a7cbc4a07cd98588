"""This module reads a mask's values, however its file stores them."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from shufflenet_runtime.images.reading import load_checked, opened, orientation_of, read_image

from ..errors import FileError
from .colour_tables import Colour, rows_of

WHITE = 255
COLOUR_PICTURE = "is a colour picture; add a table of the classes' colours, with lines such as 'road 128 64 128'"
_COLOUR_MODES = ("P", "PA", "RGB", "RGBA")  # Pillow's
_MOST_SHOWN = 32  # values or colours, in a message


class StoredMask(NamedTuple):
    """This is a mask as its file holds it, before its values are mapped to classes."""

    values: np.ndarray  # uint8, upright: grey levels or palette indices
    palette: np.ndarray | None  # 256 x RGBA
    one_bit: bool

    def greys(self) -> np.ndarray:
        """Return the values as they look, for a palette that only packs grey levels."""
        if self.palette is None:
            return self.values
        return self.palette[:, 0][self.values]


def read_mask(path: str | Path, colours: tuple[Colour, ...] = ()) -> StoredMask:
    """Read a mask, or raise ``FileError`` for a file that cannot hold class values, such as a JPEG.

    Args:
        path: The mask's file.
        colours: The colours of a table, if the data has one. A pixel's value is then its colour's row.
    """
    with opened(path) as image:
        if image.format == "JPEG":
            raise FileError(path, "is a JPEG, which blurs class values; save masks as PNG")
        load_checked(image, path)
        table_is_grey = all(min(colour) == max(colour) for colour in colours)
        if colours and (image.mode in _COLOUR_MODES or table_is_grey):
            rgba = np.asarray(image.convert("RGBA"))
            is_visible = rgba[..., 3:] > 0
            rows = rows_of(rgba * is_visible, colours)  # what is transparent counts as black
            return StoredMask(orientation_of(image).turn(rows), palette=None, one_bit=False)
        values = _values(image, path)
        palette = _palette(image) if image.mode.startswith("P") else None
        return StoredMask(orientation_of(image).turn(values), palette, one_bit=image.mode == "1")


def contents_in_words(paths: Sequence[str]) -> str:
    """Return the values or the colours that the masks at ``paths`` hold, for a message."""
    values: set[int] = set()
    colours: set[tuple[int, ...]] = set()
    for path in paths:
        try:
            values.update(np.unique(read_mask(path).values).tolist())
        except FileError as error:
            if error.cause != COLOUR_PICTURE:
                raise
            some_pixels = read_image(path)[::4, ::4].reshape(-1, 3)
            colours.update(tuple(colour) for colour in np.unique(some_pixels, axis=0).tolist())
    if colours:
        return f"the colours {_first_few(sorted(colours))}"
    return f"the values {_first_few(sorted(values))}"


def _first_few(contents: Sequence[object]) -> str:
    shown = [str(content) for content in contents[:_MOST_SHOWN]]
    if len(contents) > _MOST_SHOWN:
        shown.append("...")
    return ", ".join(shown)


def is_colour_picture(path: str) -> bool:
    """Return whether the mask at ``path`` can be read only through a table of colours."""
    try:
        read_mask(path)
    except FileError as error:
        return error.cause == COLOUR_PICTURE
    return False


def _values(image: Image.Image, path: str | Path) -> np.ndarray:
    """Return a mask's grey levels or palette indices as bytes, on its stored pixels."""
    values = np.asarray(image)
    if image.mode == "PA":
        values = values[..., 0]
    elif values.ndim == 3:
        values = _grey_levels(np.asarray(image.convert("RGBA")), path)
    if values.dtype == np.uint8:
        return values
    are_in_range = 0 <= values.min() <= values.max() <= WHITE
    if not (are_in_range and (values % 1 == 0).all()):
        raise FileError(path, f"has values that no class has: from {values.min()} to {values.max()}")
    return (values * 1).astype(np.uint8)  # Pillow stores True as 255, and only arithmetic is sure to make it 1


def _palette(image: Image.Image) -> np.ndarray:
    """Return an image's palette as 256 rows of RGBA."""
    image.apply_transparency()
    colours = np.reshape(image.getpalette("RGBA") or [], (-1, 4))
    palette = np.zeros((256, 4), np.uint8)
    palette[: len(colours)] = colours
    return palette


def _grey_levels(rgba: np.ndarray, path: str | Path) -> np.ndarray:
    """Return the grey levels of a mask that has several channels.

    On a transparent layer, what is not painted is 0, and paint that is all black or all of one colour is white.
    """
    greys = rgba[..., 0]
    alpha = rgba[..., 3]
    is_painted = alpha > WHITE // 2
    paint = rgba[is_painted][:, :3]
    is_opaque = is_painted.all()
    is_coloured = (paint != paint[:, :1]).any()
    if not is_opaque:
        is_uniform = (paint == paint[:1]).all()
        is_black = not paint.any()
        if is_uniform and (is_coloured or is_black):
            return is_painted * np.uint8(WHITE)
    if is_coloured:
        raise FileError(path, COLOUR_PICTURE)
    if is_opaque:
        return greys
    has_black_paint = not paint.all()
    if has_black_paint or alpha.max() not in (0, WHITE):
        raise FileError(path, "its classes could be in its grey levels or in its transparency; save it without alpha")
    return greys * is_painted
