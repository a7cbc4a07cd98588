"""Defines what every kind of result can do."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..images.inputs import ImageLike


class Result(Protocol):
    """What a model found in one image."""

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Return the result as plain data.

        Args:
            classes: The model's class names.
        """

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """Return an RGB copy of the image, with the result drawn on it.

        Args:
            image: The image that the model was given.
            classes: The model's class names.
        """
