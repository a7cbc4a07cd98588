"""Defines the result of a stock instance segmenter, and its decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..geometry import Size
from ..images.drawing import class_colour
from ..images.inputs import ImageLike, as_rgb
from .boxes import Boxes, ListedBoxes


class Instances(NamedTuple):
    """An instance segmenter's result: a box and a mask for each object, the surest first.

    Args:
        boxes: The corners x1, y1, x2, y2, in the upright image's pixels.
        scores: The scores, from 0 to 1.
        labels: The label of each object's class.
        masks: Each object's pixels, as objects x height x width of bool.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    masks: np.ndarray

    def without_masks(self) -> Boxes:
        """Return the objects as a detector would give them."""
        return Boxes(self.boxes, self.scores, self.labels)

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Return each object as plain data, with its mask in COCO's uncompressed run-length encoding.

        Args:
            classes: The model's class names.
        """
        records = self.without_masks().records(classes)
        for record, mask in zip(records, self.masks, strict=True):
            record["mask"] = dict(size=mask.shape, counts=_run_lengths(mask))
        return {"detections": records}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """Return an RGB copy of the image, with each object tinted and boxed.

        Args:
            image: The image that the model was given.
            classes: The model's class names.
        """
        tinted = as_rgb(image).copy()
        for mask, label in zip(self.masks[::-1], self.labels[::-1].tolist(), strict=True):  # the surest go on top
            tinted[mask] = (tinted[mask] + class_colour(label)) // 2
        return self.without_masks().draw(tinted, classes)


@dataclass(frozen=True)
class ListedInstances(ListedBoxes):
    """Makes ``Instances`` from the rows that ``ListedBoxes`` takes, and a mask for each at the image's own size."""

    joins_tiles = False

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Instances:  # type: ignore[override]
        rows, masks = outputs
        boxes, scores, labels = super().__call__([rows], input_size, image_size)
        return Instances(boxes, scores, labels, masks[self.kept(rows)])


def _run_lengths(mask: np.ndarray) -> list[int]:
    """Return the lengths of the runs outside and inside the mask in turn, going down each column."""
    changes = np.flatnonzero(np.diff(mask.ravel("F"), prepend=False))
    return np.diff(changes, prepend=0, append=mask.size).tolist()
