"""Defines a detector's result, and its decoders."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ..geometry import Size
from ..images.drawing import CaptionPlaces, class_colour, legible, text_size
from ..images.inputs import ImageLike, as_rgb
from .decoder import Decoder
from .nms import suppress

if TYPE_CHECKING:
    import supervision


class Boxes(NamedTuple):
    """A detector's result: a row for each object, the surest first.

    Args:
        boxes: The corners x1, y1, x2, y2, in the upright image's pixels.
        scores: The scores, from 0 to 1. They are NaN if the boxes are the truth, and not a prediction.
        labels: The label of each object's class.
    """

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray

    def take(self, rows: np.ndarray) -> "Boxes":
        """Return some of the objects.

        Args:
            rows: Their row numbers, or a boolean for each row.
        """
        return Boxes(self.boxes[rows], self.scores[rows], self.labels[rows])

    def records(self, classes: Sequence[str]) -> list[dict[str, object]]:
        """Return a dict for each object, with its class, score and corners.

        Args:
            classes: The model's class names.
        """
        return [
            {"class": classes[label], "score": round(score, 4), "box": [round(edge, 1) for edge in box]}
            for box, score, label in self._rows()
        ]

    def to_json(self, classes: Sequence[str]) -> dict[str, object]:
        """Return the ``records`` under the key "detections", as plain data.

        Args:
            classes: The model's class names.
        """
        return {"detections": self.records(classes)}

    def to_supervision(self, classes: Sequence[str]) -> "supervision.Detections":
        """Return the objects in the form that the supervision library's trackers, counters and annotators take.

        Args:
            classes: The model's class names.
        """
        import supervision

        names = np.array([classes[label] for label in self.labels], str)
        return supervision.Detections(
            self.boxes, confidence=self.scores, class_id=self.labels, data={"class_name": names}
        )

    def draw(self, image: ImageLike, classes: Sequence[str]) -> np.ndarray:
        """Return an RGB copy of the image, with named boxes.

        A name is left out where it would cover another name, or a small object.

        Args:
            image: The image that the model was given.
            classes: The model's class names.
        """
        picture = Image.fromarray(as_rgb(image))
        pen = ImageDraw.Draw(picture)
        line_width = text_size(picture) // 5
        rows = self._rows()
        for box, _, label in reversed(rows):  # the surest end up on top
            pen.rectangle(box, outline=class_colour(label), width=line_width)

        places = CaptionPlaces(picture, self.boxes)
        for box, score, label in rows:  # the surest have first pick
            name = legible(classes[label], label)
            texts = [name] if np.isnan(score) else [f"{name} {score:.2f}", name]
            places.caption(box, texts, class_colour(label))
        return np.array(picture)

    def _rows(self) -> list[tuple[list[float], float, int]]:
        return list(zip(self.boxes.tolist(), self.scores.tolist(), self.labels.tolist(), strict=True))


@dataclass(frozen=True)
class BoxDecoder(Decoder):
    """The settings and the last steps that every box decoder shares.

    Args:
        score_threshold: Leave out boxes that score less.
        most_boxes: The most boxes that one image may have.
    """

    joins_tiles = True
    has_threshold = True
    chosen_by_validation = ("score_threshold",)

    score_threshold: float
    most_boxes: int

    def with_threshold(self, score_threshold: float) -> "BoxDecoder":
        return replace(self, score_threshold=score_threshold)

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Boxes:
        fractions, scores, labels = self.as_fractions(outputs, input_size)
        corners = fractions * (*image_size, *image_size)
        return Boxes(corners.astype(np.float32), scores, labels)

    def without_padding(self, outputs: Sequence[np.ndarray], input_size: Size, part: Size, image_size: Size) -> Boxes:
        fractions_of_input, scores, labels = self.as_fractions(outputs, input_size)
        input_over_part = np.tile(np.divide(input_size, part), 2)
        fractions_of_part = (fractions_of_input * input_over_part).clip(0, 1)
        corners = (fractions_of_part * np.tile(image_size, 2)).astype(np.float32)
        return Boxes(corners, scores, labels).take(_have_area(corners))  # a box wholly in the padding has none

    def as_fractions(self, outputs: Sequence[np.ndarray], input_size: Size) -> Boxes:
        """Return the boxes, with their corners as fractions of the input's width and height.

        Args:
            outputs: The network's outputs for one image.
            input_size: The size of the network's input.
        """
        raise NotImplementedError


@dataclass(frozen=True)
class ListedBoxes(BoxDecoder):
    """Makes ``Boxes`` for a network that does its own decoding. Its arguments are those of ``BoxDecoder``.

    The network gives a row for each box: the image's number, the label, the score, and four corners as fractions.
    """

    def as_fractions(self, outputs: Sequence[np.ndarray], input_size: Size) -> Boxes:
        all_rows = outputs[0]
        rows = all_rows[self.kept(all_rows)]
        return Boxes(boxes=rows[:, 3:], scores=rows[:, 2], labels=rows[:, 1].astype(int))

    def kept(self, rows: np.ndarray) -> np.ndarray:
        """Return the numbers of the rows that pass the threshold and have an area, the best first.

        Args:
            rows: The network's output.
        """
        scores = rows[:, 2]
        corners = rows[:, 3:]
        passing = np.flatnonzero((scores > self.score_threshold) & _have_area(corners))
        best_first = np.argsort(-scores[passing], kind="stable")
        return passing[best_first[: self.most_boxes]]


@dataclass(frozen=True)
class AnchoredBoxes(BoxDecoder):
    """Makes ``Boxes`` from class logits and box codes, which a subclass applies to the anchors.

    The network gives a map of logits for each level, and then a map of codes for each level. A map's channels go by
    anchor, and then by class or by place in the code.

    Args:
        score_threshold: Leave out boxes that score less.
        most_boxes: The most boxes that one image may have.
        iou_threshold: NMS drops a box that overlaps a better one of its class by more than this.
        most_candidates: The most boxes of one image that go into NMS.
        softmax: Whether scores are a softmax over the classes and then background. Otherwise each class has a sigmoid.
        strides: For each level, the input's pixels from one cell to the next, across and down.
        first_anchors: For each level, the corners x1, y1, x2, y2 of the anchors in its top left cell.
    """

    iou_threshold: float
    most_candidates: int
    softmax: bool
    strides: Sequence[Sequence[float]]
    first_anchors: Sequence[Sequence[Sequence[float]]]

    def as_fractions(self, outputs: Sequence[np.ndarray], input_size: Size) -> Boxes:
        logits, codes, anchors = self._promising_anchors(outputs)
        scores = self._scores(logits)

        rows, labels = np.nonzero(scores > self.score_threshold)
        best = _best_first(scores[rows, labels], self.most_candidates)
        rows = rows[best]
        labels = labels[best]

        corners = self.shifted(anchors[rows], codes[rows])
        fractions = (corners / (*input_size, *input_size)).clip(0, 1)
        candidates = Boxes(fractions.astype(np.float32), scores[rows, labels], labels)
        candidates = candidates.take(_have_area(candidates.boxes))
        survivors = suppress(candidates.boxes, candidates.labels, self.iou_threshold, self.most_boxes)
        return candidates.take(survivors)

    def anchors(self, level: int, shape: Sequence[int]) -> np.ndarray:
        """Return the corners of all of a level's anchors: by row, then by column, then by place in the cell.

        Args:
            level: The level's number.
            shape: The shape of one of its maps, which ends with rows and columns.
        """
        height, width = shape[-2:]
        anchors_per_cell = len(self.first_anchors[level])
        rows, columns, places_in_cell = np.indices((height, width, anchors_per_cell)).reshape(3, -1)
        return self._anchors_at(level, rows, columns, places_in_cell)

    def shifted(self, anchors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """Return the corners of the boxes that codes make of their anchors, in the input's pixels.

        Args:
            anchors: The corners x1, y1, x2, y2 of each anchor.
            codes: The network's code for each anchor.
        """
        raise NotImplementedError

    def _anchors_at(self, level: int, rows: np.ndarray, columns: np.ndarray, places_in_cell: np.ndarray) -> np.ndarray:
        stride_across, stride_down = self.strides[level]
        x = columns * stride_across
        y = rows * stride_down
        return np.array(self.first_anchors[level])[places_in_cell] + np.array([x, y, x, y]).T

    def _scores(self, logits: np.ndarray) -> np.ndarray:
        """Return the probability of each class, without background, for each row of logits."""
        if self.softmax:
            odds = np.exp(logits - logits.max(1, keepdims=True))
            return odds[:, :-1] / odds.sum(1, keepdims=True)
        return np.exp(-np.logaddexp(0, -logits))  # a sigmoid that cannot overflow

    def _promising_anchors(self, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the logits, codes and corners of the few anchors that could pass the threshold.

        A class's probability is at most the sigmoid of its logit's lead over background. So most anchors can be dropped
        by that lead alone, before any exponential is taken.
        """
        threshold = min(max(self.score_threshold, 1e-30), 1 - 1e-6)
        least_lead = math.log(threshold / (1 - threshold)) - 1e-3  # with a margin for rounding
        kept_logits = []
        kept_codes = []
        kept_anchors = []
        for level, first_anchors in enumerate(self.first_anchors):
            anchors_per_cell = len(first_anchors)
            logit_map = outputs[level]
            code_map = outputs[len(self.strides) + level]
            logits = _by_anchor(logit_map, anchors_per_cell)
            codes = _by_anchor(code_map, anchors_per_cell)

            leads = logits[:, :-1].max(1) - logits[:, -1] if self.softmax else logits.max(1)
            promising = np.flatnonzero(least_lead < leads.T)  # this and divmod are quicker than nonzero
            cells, places_in_cell = np.divmod(promising, anchors_per_cell)
            rows, columns = np.divmod(cells, logit_map.shape[2])

            kept_logits.append(logits[places_in_cell, :, cells])
            kept_codes.append(codes[places_in_cell, :, cells])
            kept_anchors.append(self._anchors_at(level, rows, columns, places_in_cell))
        return np.concatenate(kept_logits), np.concatenate(kept_codes), np.concatenate(kept_anchors)


@dataclass(frozen=True)
class BoxDeltas(AnchoredBoxes):
    """Decodes MMDet's delta coding, in which a code is the shift of a box's centre and the log of its scale.

    It takes the arguments of ``AnchoredBoxes``, and then these.

    Args:
        stds: The four factors that a code is multiplied by.
        means: The four values that are then added to it.
        largest_log_scale: The limit, either way, on the log of a box's side over its anchor's.
    """

    stds: Sequence[float]
    means: Sequence[float]
    largest_log_scale: float

    def shifted(self, anchors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        deltas = codes * self.stds + self.means
        anchor_sizes = anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + anchor_sizes * (0.5 + deltas[:, :2])
        log_scales = deltas[:, 2:].clip(-self.largest_log_scale, self.largest_log_scale)
        half_sizes = anchor_sizes * np.exp(log_scales) / 2
        return np.concatenate([centres - half_sizes, centres + half_sizes], 1)


@dataclass(frozen=True)
class BoxDistributions(AnchoredBoxes):
    """Decodes a distribution for each of a box's left, top, right and bottom edges, as NanoDet gives them.

    An edge has the logits of lying 0, 1, 2... anchor sides from the anchor's centre, and is put at their mean. The
    decoder takes the arguments of ``AnchoredBoxes``, and then this.

    Args:
        bins: The number of logits for each edge.
    """

    bins: int

    def shifted(self, anchors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        logits = codes.reshape(-1, 4, self.bins)
        odds = np.exp(logits - logits.max(2, keepdims=True))
        distances = odds @ np.arange(self.bins) / odds.sum(2)
        anchor_sizes = anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + anchor_sizes / 2
        top_lefts = centres - anchor_sizes * distances[:, :2]
        bottom_rights = centres + anchor_sizes * distances[:, 2:]
        return np.concatenate([top_lefts, bottom_rights], 1)


def _by_anchor(output_map: np.ndarray, anchors_per_cell: int) -> np.ndarray:
    """Reshape channels x rows x columns to anchors x each anchor's values x cells."""
    _, rows, columns = output_map.shape
    return output_map.reshape(anchors_per_cell, -1, rows * columns)


def _have_area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])


def _best_first(scores: np.ndarray, most: int) -> np.ndarray:
    """Return the indices of the ``most`` highest scores. Of equal scores the earlier wins, as in ONNX and in C."""
    least_kept = np.partition(scores, -most)[-most] if len(scores) > most else -1
    rows = np.flatnonzero(scores >= least_kept)
    best_first = np.argsort(-scores[rows], kind="stable")
    return rows[best_first[:most]]
