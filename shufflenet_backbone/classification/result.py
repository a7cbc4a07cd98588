"""The likeliest classes of one image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from ..data.drawing import caption, class_colour, fitted, legible
from ..weights.imagenet import readable_name

SMALLEST_PICTURE = 256  # pixels across, so that the captions leave some of the image in view


class Ranking(NamedTuple):
    labels: list[int]
    scores: list[float]  # falling; empty for a true label

    def to_json(self, classes: Sequence[str]) -> dict[str, Any]:
        names = [classes[label] for label in self.labels]
        rows = zip(names, self.scores, strict=True)
        return {"top": [{"class": name, "name": readable_name(name), "score": round(p, 4)} for name, p in rows]}

    def draw(self, image: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        picture, top = Image.fromarray(image), 0
        if max(picture.size) < SMALLEST_PICTURE:
            picture = fitted(image, (SMALLEST_PICTURE, SMALLEST_PICTURE))
        for rank, label in enumerate(self.labels):
            score = f" {self.scores[rank]:.2f}" if self.scores else ""
            colour = (40, 40, 40) if rank else class_colour(label)
            top += caption(picture, (0, top), legible(readable_name(classes[label]), label) + score, colour)
        return np.asarray(picture)
