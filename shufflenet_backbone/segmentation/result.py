"""The class of each pixel in one image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image

from ..data.drawing import caption, class_colour, legible

IGNORE = 255
PALETTE = np.array([*map(class_colour, range(IGNORE)), (0, 0, 0)], np.uint8)


class Mask(NamedTuple):
    labels: np.ndarray  # height x width, uint8

    def _shares(self) -> dict[int, float]:
        counts = cv2.calcHist([self.labels], [0], None, [256], [0, 256]).ravel()[:IGNORE]
        return {label: float(counts[label]) / self.labels.size for label in np.flatnonzero(counts).tolist()}

    def to_json(self, classes: Sequence[str]) -> dict[str, Any]:
        return {"shares": {classes[label]: round(share, 4) for label, share in self._shares().items()}}

    def draw(self, image: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        colours = cv2.applyColorMap(self.labels, PALETTE[:, None])
        picture, top = Image.fromarray(cv2.addWeighted(image, 0.5, colours, 0.5, 0)), 0
        for label in self._shares():
            top += caption(picture, (0, top), legible(classes[label], label), class_colour(label))
        return np.asarray(picture)

    def index_picture(self) -> Image.Image:
        """Its values are the labels; the palette only makes them visible."""
        picture = Image.fromarray(self.labels)
        picture.putpalette(PALETTE.tobytes())
        return picture
