"""Defines a classifier's result, and its decoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from PIL import Image

from ..geometry import Size
from ..images.drawing import caption, class_colour, fitted, legible
from ..images.inputs import ImageLike, as_rgb
from .decoder import Decoder
from .imagenet import readable_name

SMALLEST_PICTURE = 256  # pixels across, so that a drawn ranking leaves some of the image in view
_DARK_GREY = (40, 40, 40)


class Ranking(NamedTuple):
    """A classifier's result: the likeliest classes.

    Args:
        labels: The labels of those classes, the likeliest first.
        scores: Their probabilities. The list is empty if the label is the truth, and not a prediction.
    """

    labels: list[int]
    scores: list[float]

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Return each class with its probability, as plain data.

        Args:
            classes: The model's class names.
        """
        records = []
        for label, score in zip(self.labels, self.scores, strict=True):
            name = classes[label]
            records.append({"class": name, "name": readable_name(name), "score": round(score, 4)})
        return {"top": records}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """Return an RGB copy of the image, with the classes listed in its corner. A small image is enlarged.

        Args:
            image: The image that the model was given.
            classes: The model's class names.
        """
        rgb = as_rgb(image)
        is_small = max(rgb.shape) < SMALLEST_PICTURE
        picture = fitted(rgb, (SMALLEST_PICTURE, SMALLEST_PICTURE)) if is_small else Image.fromarray(rgb)
        top = 0
        for rank, label in enumerate(self.labels):
            text = legible(readable_name(classes[label]), label)
            if self.scores:
                text += f" {self.scores[rank]:.2f}"
            colour = class_colour(label) if rank == 0 else _DARK_GREY
            top += caption(picture, (0, top), text, colour)
        return np.array(picture)


@dataclass(frozen=True)
class TopK(Decoder):
    """Makes a ``Ranking`` from a logit for each class.

    Args:
        count: The number of classes to list.
    """

    count: int = 5

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Ranking:
        logits = outputs[0].ravel()
        labels = np.argsort(-logits, kind="stable")[: self.count]
        odds = np.exp(logits - logits[labels[0]])  # against the likeliest class, so that none overflows
        scores = odds[labels] / odds.sum()
        return Ranking(labels.tolist(), scores.tolist())
