"""Colours, captions and contact sheets."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from .fonts import font_for

Colour = tuple[int, ...]
LONGEST_CAPTION = 100  # characters
SMALL_OBJECT = 4  # heights of text


@cache
def class_colour(index: int) -> Colour:
    """Steps of the golden ratio keep nearby indices far apart in hue."""
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, (0.85, 0.55, 1)[index // 5 % 3], (1, 0.95, 0.7)[index // 5 % 3])
    return tuple(round(255 * part) for part in rgb)


def text_size(picture: Image.Image) -> int:
    """That of captions on this picture, in pixels."""
    return max(11, min(max(picture.size) // 50, min(picture.size) // 10))


def caption(picture: Image.Image, corner: tuple[float, float], text: str, colour: Colour) -> int:
    """Write on a coloured tag, moved inside the picture if need be. Returns the tag's height."""
    tag = _tag(text, colour, text_size(picture))
    x, y = min(corner[0], picture.width - tag.width), min(corner[1], picture.height - tag.height)
    picture.paste(tag, (int(max(x, 0)), int(max(y, 0))))
    return tag.height


class CaptionPlaces:
    """Puts the captions of boxes where they cover neither each other nor an object that is small beside them."""

    def __init__(self, picture: Image.Image, boxes: np.ndarray) -> None:
        self._picture, self._size = picture, text_size(picture)
        self._taken = boxes[(boxes[:, 2:] - boxes[:, :2]).min(1) < SMALL_OBJECT * self._size].astype(float)

    def caption(self, box: Sequence[float], texts: Sequence[str], colour: Colour) -> None:
        """Write the first of the texts that has room beside the box, if any has."""
        left, top, right, bottom = box
        for tag in (_tag(text, colour, self._size) for text in texts):
            above, flush = top - tag.height, right - tag.width
            corners = [
                (left, above),
                (left, top),
                (left, bottom),
                (flush, above),
                (flush, bottom),
                (right, top),
                (left - tag.width, top),
            ]
            starts = np.minimum(corners, np.subtract(self._picture.size, tag.size)).clip(0).round()
            places = np.hstack([starts, starts + tag.size])
            shared = np.minimum(places[:, None, 2:], self._taken[:, 2:]) - np.maximum(
                places[:, None, :2], self._taken[:, :2]
            )
            if len(free := places[~(shared > 1).all(2).any(1)]):
                self._picture.paste(tag, (int(free[0, 0]), int(free[0, 1])))
                self._taken = np.vstack([self._taken, free[0]])
                return


def legible(name: str, label: int | str) -> str:
    """The name; or, if no font here has its letters, a class's number or some other word."""
    return name if font_for(name, 12) else label if isinstance(label, str) else f"class {label}"


@lru_cache(maxsize=2048)  # rendering text costs more than finding what it says
def _tag(text: str, colour: Colour, size: int) -> Image.Image:
    text, font = " ".join(text.split())[:LONGEST_CAPTION], font_for(text, size)
    assert font is not None, "captions are legible"
    tag = Image.new("RGB", (math.ceil(font.getlength(text)) + 4, sum(font.getmetrics())), colour)
    bright = np.dot(colour, (0.3, 0.59, 0.11)) > 120
    ImageDraw.Draw(tag).text((2, 0), text, "black" if bright else "white", font)
    return tag


def fitted(picture: np.ndarray, size: tuple[int, int]) -> Image.Image:
    """As large as fits in ``size``. Pillow's own would round a thin strip to nothing."""
    scale = min(size[0] / picture.shape[1], size[1] / picture.shape[0])
    width, height = (max(round(side * scale), 1) for side in picture.shape[1::-1])
    return Image.fromarray(picture).resize((width, height))


def contact_sheet(pictures: Sequence[np.ndarray], columns: int = 4, cell_width: int = 400) -> Image.Image:
    """RGB pictures in a grid."""
    height, width = pictures[0].shape[:2]
    cell = cell_width, int(np.clip(cell_width * height / width, 32, 2 * cell_width))
    columns, gap = min(columns, len(pictures)), 4
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * (cell[0] + gap) - gap, rows * (cell[1] + gap) - gap), "white")
    for index, picture in enumerate(pictures):
        corner = index % columns * (cell[0] + gap), index // columns * (cell[1] + gap)
        sheet.paste(ImageOps.pad(fitted(picture, cell), cell, color="white"), corner)
    return sheet
