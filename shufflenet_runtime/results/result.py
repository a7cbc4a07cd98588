"""What a model found in one image."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np
from PIL import Image, ImageDraw

from ..images.drawing import CaptionPlaces, caption, class_colour, fitted, legible, text_size
from ..images.inputs import ImageLike, as_rgb
from .imagenet import readable_name

if TYPE_CHECKING:
    import supervision

IGNORE = 255  # a mask's value for pixels of no class
PALETTE = bytes(part for colour in (*map(class_colour, range(IGNORE)), (0, 0, 0)) for part in colour)
SMALLEST_PICTURE = 256  # pixels across, so that a ranking leaves some of the image in view


class Result(Protocol):
    """What every task's result can do."""

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """As plain data, with the classes by name."""

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """An RGB copy of the image, with the result on it."""


class Boxes(NamedTuple):
    """A detector's result."""

    boxes: np.ndarray  # x1, y1, x2, y2, in the upright image's pixels
    scores: np.ndarray  # falling; NaN for labels, which have none
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Boxes":
        """Only these, given by number or by mask."""
        return Boxes(self.boxes[rows], self.scores[rows], self.labels[rows])

    def _rows(self) -> list[tuple[list[float], float, int]]:
        return list(zip(self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True))

    def records(self, classes: Sequence[str]) -> list[dict[str, object]]:
        """Each box's class, score and corners."""
        return [
            {"class": classes[label], "score": round(score, 4), "box": [round(edge, 1) for edge in box]}
            for box, score, label in self._rows()
        ]

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """The ``records``."""
        return {"detections": self.records(classes)}

    def to_supervision(self, classes: Sequence[str]) -> "supervision.Detections":
        """For that library's trackers, counters and annotators."""
        import supervision

        names = dict(class_name=np.array([classes[label] for label in self.labels], str))
        return supervision.Detections(self.boxes, confidence=self.scores, class_id=self.labels, data=dict(names))

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """The image with named boxes. A name is left out where it would cover another, or a small object."""
        picture = Image.fromarray(as_rgb(image))
        pen, size = ImageDraw.Draw(picture), text_size(picture)
        for box, _, label in reversed(self._rows()):
            pen.rectangle(box, outline=class_colour(label), width=size // 5)
        places = CaptionPlaces(picture, self.boxes)
        for box, score, label in self._rows():  # the surest have first pick
            name = legible(classes[label], label)
            places.caption(box, [name] if np.isnan(score) else [f"{name} {score:.2f}", name], class_colour(label))
        return np.array(picture)


class Mask(NamedTuple):
    """A segmenter's result."""

    labels: np.ndarray  # height x width, uint8

    def _shares(self) -> dict[int, float]:
        counts = Image.fromarray(self.labels).histogram()[:IGNORE]
        return {label: count / self.labels.size for label, count in enumerate(counts) if count}

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """The share of the image that each class covers."""
        return {"shares": {classes[label]: round(share, 4) for label, share in self._shares().items()}}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """The image tinted by class, with a legend."""
        picture, top = Image.blend(Image.fromarray(as_rgb(image)), self.index_picture().convert("RGB"), 0.5), 0
        for label in self._shares():
            top += caption(picture, (0, top), legible(classes[label], label), class_colour(label))
        return np.array(picture)

    def index_picture(self) -> Image.Image:
        """Its values are the labels; the palette only makes them visible."""
        picture = Image.fromarray(self.labels)
        picture.putpalette(PALETTE)
        return picture


class Ranking(NamedTuple):
    """A classifier's result: the likeliest classes."""

    labels: list[int]
    scores: list[float]  # falling; empty for a true label

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Each class with its probability."""
        rows = zip((classes[label] for label in self.labels), self.scores, strict=True)
        return {"top": [{"class": name, "name": readable_name(name), "score": round(p, 4)} for name, p in rows]}

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """The image with the list in its corner."""
        rgb, top = as_rgb(image), 0
        small = max(rgb.shape) < SMALLEST_PICTURE
        picture = fitted(rgb, (SMALLEST_PICTURE, SMALLEST_PICTURE)) if small else Image.fromarray(rgb)
        for rank, label in enumerate(self.labels):
            score = f" {self.scores[rank]:.2f}" if self.scores else ""
            colour = (40, 40, 40) if rank else class_colour(label)
            top += caption(picture, (0, top), legible(readable_name(classes[label]), label) + score, colour)
        return np.array(picture)
