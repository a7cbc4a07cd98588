"""Chooses colours, writes captions and lays out contact sheets."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..geometry import Size
from .fonts import font_for

Colour = tuple[int, ...]
LONGEST_CAPTION = 100  # characters
SMALL_OBJECT = 4  # an object with a side of under this many text heights is small, and no caption may cover it
_GOLDEN_RATIO = 0.618034  # steps of this keep nearby classes far apart in hue
_SHADES = ((0.85, 1), (0.55, 0.95), (1, 0.7))  # saturation and value. Five classes in a row share each
_LUMA_WEIGHTS = (0.3, 0.59, 0.11)
_TAG_MARGIN = 2  # pixels on either side of a caption's text
_SHEET_GAP = 4  # pixels between the cells of a contact sheet


@cache
def class_colour(index: int) -> Colour:
    """Return the RGB colour of the class with this index."""
    hue = index * _GOLDEN_RATIO % 1
    saturation, value = _SHADES[index // 5 % len(_SHADES)]
    return tuple(round(255 * channel) for channel in colorsys.hsv_to_rgb(hue, saturation, value))


def text_size(picture: Image.Image) -> int:
    """Return the height in pixels of the text that suits this picture."""
    by_long_side = max(picture.size) // 50
    by_short_side = min(picture.size) // 10
    return max(11, min(by_long_side, by_short_side))


def caption(picture: Image.Image, corner: tuple[float, float], text: str, colour: Colour) -> int:
    """Write text on a coloured tag, and return the tag's height.

    Args:
        picture: The picture to write on.
        corner: The tag's top left corner. The tag is moved inside the picture if need be.
        text: The text, which must be ``legible``.
        colour: The tag's colour.
    """
    tag = _tag(text, colour, text_size(picture))
    left = max(min(corner[0], picture.width - tag.width), 0)
    top = max(min(corner[1], picture.height - tag.height), 0)
    picture.paste(tag, (int(left), int(top)))
    return tag.height


class CaptionPlaces:
    """Puts the captions of boxes where they cover neither each other nor an object that is small beside them.

    Args:
        picture: The picture to write on.
        boxes: The corners x1, y1, x2, y2 of all its objects.
    """

    def __init__(self, picture: Image.Image, boxes: np.ndarray) -> None:
        self._picture = picture
        self._text_size = text_size(picture)
        shorter_sides = (boxes[:, 2:] - boxes[:, :2]).min(1)
        self._taken = boxes[shorter_sides < SMALL_OBJECT * self._text_size].astype(float)

    def caption(self, box: Sequence[float], texts: Sequence[str], colour: Colour) -> None:
        """Write a caption beside a box, if there is room for one.

        Args:
            box: The box's corners.
            texts: The texts to try, in order. The first that has room is written.
            colour: The tag's colour.
        """
        for text in texts:
            tag = _tag(text, colour, self._text_size)
            places = self._places_beside(box, tag)
            free_places = places[self._are_free(places)]
            if len(free_places):
                place = free_places[0]
                self._picture.paste(tag, (int(place[0]), int(place[1])))
                self._taken = np.vstack([self._taken, place])
                return

    def _places_beside(self, box: Sequence[float], tag: Image.Image) -> np.ndarray:
        """Return the rectangles that the tag could take up, the best first. All lie inside the picture."""
        left, top, right, bottom = box
        above = top - tag.height
        flush_right = right - tag.width
        top_lefts = [
            (left, above),
            (left, top),
            (left, bottom),
            (flush_right, above),
            (flush_right, bottom),
            (right, top),
            (left - tag.width, top),
        ]
        furthest_top_left = np.subtract(self._picture.size, tag.size)
        starts = np.minimum(top_lefts, furthest_top_left).clip(0).round()
        return np.hstack([starts, starts + tag.size])

    def _are_free(self, places: np.ndarray) -> np.ndarray:
        """Return which rectangles overlap nothing that is taken by more than a pixel."""
        overlap_starts = np.maximum(places[:, None, :2], self._taken[:, :2])
        overlap_ends = np.minimum(places[:, None, 2:], self._taken[:, 2:])
        collides = (overlap_ends - overlap_starts > 1).all(2)
        return ~collides.any(1)


def legible(name: str, label: int | str) -> str:
    """Return the name, or a substitute if no font on this machine has its letters.

    Args:
        name: The name to write.
        label: The substitute. A number becomes, for example, "class 3".
    """
    if font_for(name, 12):
        return name
    if isinstance(label, str):
        return label
    return f"class {label}"


@lru_cache(maxsize=2048)  # rendering a caption costs more than finding its object
def _tag(text: str, colour: Colour, size: int) -> Image.Image:
    """Return a picture of the text on a coloured ground."""
    font = font_for(text, size)
    assert font is not None, "captions are legible"
    line = " ".join(text.split())[:LONGEST_CAPTION]
    width = math.ceil(font.getlength(line)) + 2 * _TAG_MARGIN
    ascent, descent = font.getmetrics()
    tag = Image.new("RGB", (width, ascent + descent), colour)
    is_bright = np.dot(colour, _LUMA_WEIGHTS) > 120
    ink = "black" if is_bright else "white"
    ImageDraw.Draw(tag).text((_TAG_MARGIN, 0), line, ink, font)
    return tag


def fitted(picture: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """Scale a picture to be as large as fits, keeping its shape. Pillow's own way would round a thin strip to nothing.

    Args:
        picture: An array of height x width x RGB.
        size: The width and height to fit into.
    """
    original = Size.of_shape(picture.shape)
    scale = min(size[0] / original.width, size[1] / original.height)
    return Image.fromarray(picture).resize(original.scaled(scale))


def contact_sheet(pictures: Sequence[np.ndarray], columns: int = 4, cell_width: int = 400) -> Image.Image:
    """Return one picture with all of these in a grid.

    Args:
        pictures: Arrays of height x width x RGB. The cells take their shape from the first.
        columns: The most pictures in a row.
        cell_width: The width of each cell, in pixels.
    """
    first_height, first_width = pictures[0].shape[:2]
    cell_height = int(np.clip(cell_width * first_height / first_width, 32, 2 * cell_width))
    cell = Size(cell_width, cell_height)
    step_across = cell.width + _SHEET_GAP
    step_down = cell.height + _SHEET_GAP
    columns = min(columns, len(pictures))
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * step_across - _SHEET_GAP, rows * step_down - _SHEET_GAP), "white")
    for index, picture in enumerate(pictures):
        row, column = divmod(index, columns)
        thumbnail = ImageOps.pad(fitted(picture, cell), cell, color="white")
        sheet.paste(thumbnail, (column * step_across, row * step_down))
    return sheet
