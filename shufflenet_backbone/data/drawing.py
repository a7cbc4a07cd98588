"""Colours, captions and contact sheets."""

import colorsys
import math
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

Colour = tuple[int, ...]


@cache
def class_colour(index: int) -> Colour:
    """Steps of the golden ratio keep nearby indices far apart in hue."""
    rgb = colorsys.hsv_to_rgb(index * 0.618034 % 1, (0.85, 0.55, 1)[index // 5 % 3], (1, 0.95, 0.7)[index // 5 % 3])
    return tuple(round(255 * part) for part in rgb)


def text_size(picture: Image.Image) -> int:
    return max(11, max(picture.size) // 50)


def caption(picture: Image.Image, corner: tuple[float, float], text: str, colour: Colour) -> int:
    """Write on a coloured tag, moved inside the picture if need be. Returns the tag's height."""
    tag = _tag(text, colour, text_size(picture))
    x, y = min(corner[0], picture.width - tag.width), min(corner[1], picture.height - tag.height)
    picture.paste(tag, (int(max(x, 0)), int(max(y, 0))))
    return tag.height


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)


@lru_cache(maxsize=2048)  # rendering text costs more than finding what it says
def _tag(text: str, colour: Colour, size: int) -> Image.Image:
    text, font = " ".join(text.split()), _font(size)
    tag = Image.new("RGB", (math.ceil(font.getlength(text)) + 4, sum(font.getmetrics())), colour)
    bright = np.dot(colour, (0.3, 0.59, 0.11)) > 120
    ImageDraw.Draw(tag).text((2, 0), text, "black" if bright else "white", font)
    return tag


def contact_sheet(pictures: Sequence[np.ndarray], columns: int = 4, cell_width: int = 400) -> Image.Image:
    height, width = pictures[0].shape[:2]
    cell = cell_width, min(round(cell_width * height / width), 2 * cell_width)
    columns, gap = min(columns, len(pictures)), 4
    rows = math.ceil(len(pictures) / columns)
    sheet = Image.new("RGB", (columns * (cell[0] + gap) - gap, rows * (cell[1] + gap) - gap), "white")
    for index, picture in enumerate(pictures):
        corner = index % columns * (cell[0] + gap), index // columns * (cell[1] + gap)
        sheet.paste(ImageOps.pad(Image.fromarray(picture), cell, color="white"), corner)
    return sheet
