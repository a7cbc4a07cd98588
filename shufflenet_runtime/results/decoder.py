"""From a network's outputs to a result. Box decoders have a file of their own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ..errors import InputError
from ..geometry import Size
from ..images.resampling import linear_taps, mix, nearest
from .result import Mask, Ranking, Result


@dataclass(frozen=True)
class Decoder:
    """A subclass's fields are its settings: plain data, which ``model.json`` keeps."""

    joins_tiles: ClassVar[bool] = False  # whether its results for the windows of an image can be made one
    has_threshold: ClassVar[bool] = False
    chosen_by_validation: ClassVar[tuple[str, ...]] = ()  # the fields that training sets from its validation data

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Result:
        """The result for one image, which had ``image_size`` before it was fitted to the input."""
        raise NotImplementedError

    def without_padding(self, outputs: Sequence[np.ndarray], input_size: Size, part: Size, image_size: Size) -> Result:
        """The result for an image that took up only the top left ``part`` of the input."""
        raise InputError("only a detector's images can be padded")

    def with_threshold(self, score_threshold: float) -> "Decoder":
        """One that leaves out boxes which score less. Masks and rankings have no threshold."""
        return self


@dataclass(frozen=True)
class Argmax(Decoder):
    """For each pixel's label, or for coarse logits that are still to be upsampled."""

    joins_tiles = True

    align_corners: bool = False

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Mask:
        (labels,) = outputs
        if labels.ndim == 3:
            sides = zip(Size.of_shape(labels.shape[1:]), input_size, strict=True)
            taps = [linear_taps(old, new, self.align_corners) for old, new in sides]
            labels = mix(labels.transpose(1, 2, 0), *taps).argmax(2)
        return Mask(nearest(labels.astype(np.uint8, copy=False), image_size))


@dataclass(frozen=True)
class TopK(Decoder):
    """For a logit of each class."""

    count: int = 5

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Ranking:
        logits = outputs[0].ravel()
        labels = np.argsort(-logits, kind="stable")[: self.count]
        odds = np.exp(logits - logits[labels[0]])
        return Ranking(labels.tolist(), (odds[labels] / odds.sum()).tolist())
