"""Defines the base of the decoders, which turn a network's outputs into a result."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..errors import InputError
from ..geometry import Size
from .result import Result


@dataclass(frozen=True)
class Decoder:
    """Turns a network's outputs into a result. A subclass's fields are its settings, which ``model.json`` keeps."""

    joins_tiles: ClassVar[bool] = False  # whether its results for the windows of an image can be made one
    has_threshold: ClassVar[bool] = False  # whether a score threshold changes its results
    chosen_by_validation: ClassVar[tuple[str, ...]] = ()  # the fields that training sets from its validation data

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Result:
        """Return the result for one image.

        Args:
            outputs: The network's outputs for that image.
            input_size: The size of the network's input.
            image_size: The size that the image had before it was fitted to the input.
        """
        raise NotImplementedError

    def without_padding(self, outputs: Sequence[np.ndarray], input_size: Size, part: Size, image_size: Size) -> Result:
        """Return the result for an image that was padded to fill the input.

        Args:
            outputs: The network's outputs for that image.
            input_size: The size of the network's input.
            part: The top left part of the input that the image took up.
            image_size: The size that the image had before it was fitted to the input.
        """
        raise InputError("only a detector's images can be padded")

    def with_threshold(self, score_threshold: float) -> "Decoder":
        """Return a decoder with another score threshold. One that has no threshold returns itself.

        Args:
            score_threshold: Leave out boxes that score less.
        """
        return self
