"""The boxes found in one image."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ..data.drawing import caption, class_colour, legible, text_size


class Boxes(NamedTuple):
    boxes: np.ndarray  # x1, y1, x2, y2, in the upright image's pixels
    scores: np.ndarray  # falling; NaN for labels, which have none
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Boxes":
        return Boxes(self.boxes[rows], self.scores[rows], self.labels[rows])

    def _rows(self) -> list[tuple[list[float], float, int]]:
        return list(zip(self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True))

    def to_json(self, classes: Sequence[str]) -> dict[str, Any]:
        return {
            "detections": [
                {"class": classes[label], "score": round(score, 4), "box": [round(edge, 1) for edge in box]}
                for box, score, label in self._rows()
            ]
        }

    def draw(self, image: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        picture = Image.fromarray(image)
        pen, size = ImageDraw.Draw(picture), text_size(picture)
        for box, score, label in reversed(self._rows()):
            pen.rectangle(box, outline=class_colour(label), width=size // 5)
            text = legible(classes[label], label) + ("" if np.isnan(score) else f" {score:.2f}")
            caption(picture, (box[0], box[1] - size - 2), text, class_colour(label))
        return np.asarray(picture)
