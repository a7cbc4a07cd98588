"""Defines a segmenter's result, and its decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..geometry import Size
from ..images.drawing import caption, class_colour, legible
from ..images.inputs import ImageLike, as_rgb
from ..images.resampling import linear_taps, mix, nearest
from .decoder import Decoder

IGNORE = 255  # a mask's value for pixels of no class
_BLACK = bytes([0, 0, 0])
PALETTE = b"".join(bytes(class_colour(label)) for label in range(IGNORE)) + _BLACK


class Mask(NamedTuple):
    """A segmenter's result: a class for each pixel.

    Args:
        labels: The label of each pixel, as height x width of uint8. A pixel of no class has 255.
    """

    labels: np.ndarray

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Return the share of the image that each class covers, as plain data.

        Args:
            classes: The model's class names.
        """
        return {"shares": {classes[label]: round(share, 4) for label, share in self._shares().items()}}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """Return an RGB copy of the image, tinted by class and with a legend.

        Args:
            image: The image that the model was given.
            classes: The model's class names.
        """
        original = Image.fromarray(as_rgb(image))
        tints = self.index_picture().convert("RGB")
        picture = Image.blend(original, tints, 0.5)
        top = 0
        for label in self._shares():
            top += caption(picture, (0, top), legible(classes[label], label), class_colour(label))
        return np.array(picture)

    def index_picture(self) -> Image.Image:
        """Return a PIL image whose values are the labels. Its palette only makes them visible."""
        picture = Image.fromarray(self.labels)
        picture.putpalette(PALETTE)
        return picture

    def _shares(self) -> dict[int, float]:
        """Return the share of the pixels that each label has, for the labels that occur."""
        counts = Image.fromarray(self.labels).histogram()[:IGNORE]
        return {label: count / self.labels.size for label, count in enumerate(counts) if count}


@dataclass(frozen=True)
class Argmax(Decoder):
    """Makes a ``Mask`` from each pixel's label, or from coarse logits that are still to be upsampled.

    Args:
        align_corners: Whether upsampling puts the outermost logits on the centres of the outermost pixels.
    """

    joins_tiles = True

    align_corners: bool = False

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Mask:
        (output,) = outputs
        labels = self._labels_from_logits(output, input_size) if output.ndim == 3 else output
        return Mask(nearest(labels.astype(np.uint8, copy=False), image_size))

    def _labels_from_logits(self, logits: np.ndarray, input_size: Size) -> np.ndarray:
        _, height, width = logits.shape
        columns = linear_taps(width, input_size.width, self.align_corners)
        rows = linear_taps(height, input_size.height, self.align_corners)
        return mix(logits.transpose(1, 2, 0), columns, rows).argmax(2)
