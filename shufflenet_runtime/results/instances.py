"""Boxes that each have a mask, as stock instance segmenters give them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..geometry import Size
from ..images.drawing import class_colour
from ..images.inputs import ImageLike, as_rgb
from .box_decoders import ListedBoxes
from .result import Boxes


class Instances(NamedTuple):
    """The fields of ``Boxes``, and a mask for each."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    masks: np.ndarray  # objects x height x width, bool

    def without_masks(self) -> Boxes:
        """As a detector would give them."""
        return Boxes(self.boxes, self.scores, self.labels)

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Each box, with its mask as COCO's uncompressed runs."""
        found = zip(self.without_masks().records(classes), self.masks, strict=True)
        return {"detections": [record | dict(mask=dict(size=mask.shape, counts=_runs(mask))) for record, mask in found]}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """The image with each object tinted and boxed."""
        tinted = as_rgb(image).copy()
        for mask, label in zip(self.masks[::-1], self.labels[::-1].tolist(), strict=True):
            tinted[mask] = (tinted[mask] + class_colour(label)) // 2
        return self.without_masks().draw(tinted, classes)


@dataclass(frozen=True)
class ListedInstances(ListedBoxes):
    """For ``ListedBoxes``' rows, followed by a mask for each row at the image's own size."""

    joins_tiles = False

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Instances:  # type: ignore[override]
        rows, masks = outputs
        return Instances(*super().__call__([rows], input_size, image_size), masks[self.kept(rows)])


def _runs(mask: np.ndarray) -> list[int]:
    """The lengths of those outside and inside in turn, column by column."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return np.diff(changes, prepend=0, append=mask.size).tolist()
