"""What every format is read into."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

BOX = np.dtype([("image", "i4"), ("label", "i4"), ("box", "f8", 4), ("area", "f4"), ("crowd", "?")])
UNKNOWN_AREA = -1.0


@dataclass
class Annotations:
    source: Path
    classes: list[str]
    images: list[str]
    sizes: list[tuple[int, int]]  # the recorded width and height, or zeros
    boxes: np.ndarray  # of BOX: indices into the lists above, and x1, y1, x2, y2
    unsplit: bool = False  # this is all the data, and not one split of it
    relative: bool = False  # boxes are fractions of the image
