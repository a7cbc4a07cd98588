"""What every format is read into."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...errors import FileError

BOX = np.dtype([("image", "i4"), ("label", "i4"), ("box", "f8", 4), ("area", "f4"), ("crowd", "?")])
UNKNOWN_AREA = -1.0
LARGEST_COORDINATE = 1e9


@dataclass
class Annotations:
    """One split's classes, images and boxes as its files give them, before they are checked against the images."""

    source: Path
    classes: list[str]
    images: list[str]
    sizes: list[tuple[int, int]]  # the recorded width and height, or zeros
    boxes: np.ndarray  # of BOX: indices into the lists above, and x1, y1, x2, y2
    written_as: str  # the key in box_checks.READINGS of how the file gives them
    unsplit: bool = False  # there is no validation split
    relative: bool = False  # boxes are fractions of the image
    headings: Collection[str] = ()  # classes that have no box, and only group the others


def recorded_size(width: float, height: float, file: Path) -> tuple[int, int]:
    """An image's size as its labels give it. Zero stands for unknown."""
    if not (0 <= width < LARGEST_COORDINATE and 0 <= height < LARGEST_COORDINATE):
        raise FileError(file, f"gives an image's size as {width:g}x{height:g}")
    return round(width), round(height)
