"""From a detector's outputs to boxes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..geometry import Size
from .decoder import Decoder
from .nms import suppress
from .result import Boxes


@dataclass(frozen=True)
class BoxDecoder(Decoder):
    """What all that give boxes have."""

    joins_tiles = True
    has_threshold = True
    chosen_by_validation = ("score_threshold",)

    score_threshold: float
    most_boxes: int  # of an image

    def with_threshold(self, score_threshold: float) -> "BoxDecoder":
        return replace(self, score_threshold=score_threshold)

    def __call__(self, outputs: Sequence[np.ndarray], input_size: Size, image_size: Size) -> Boxes:
        corners, scores, labels = self.as_fractions(outputs, input_size)
        return Boxes((corners * (*image_size, *image_size)).astype(np.float32), scores, labels)

    def without_padding(self, outputs: Sequence[np.ndarray], input_size: Size, part: Size, image_size: Size) -> Boxes:
        found = self.as_fractions(outputs, input_size)
        of_part = (found.boxes * np.tile(np.divide(input_size, part), 2)).clip(0, 1)
        corners = (of_part * np.tile(image_size, 2)).astype(np.float32)
        return found._replace(boxes=corners).take(_have_area(corners))

    def as_fractions(self, outputs: Sequence[np.ndarray], input_size: Size) -> Boxes:
        """The result, with its corners as fractions of the image."""
        raise NotImplementedError


@dataclass(frozen=True)
class ListedBoxes(BoxDecoder):
    """For a network that does its own decoding, and gives rows of image, class, score and corners as fractions."""

    def as_fractions(self, outputs: Sequence[np.ndarray], input_size: Size) -> Boxes:
        rows = outputs[0][self.kept(outputs[0])]
        return Boxes(rows[:, 3:], rows[:, 2], rows[:, 1].astype(int))

    def kept(self, rows: np.ndarray) -> np.ndarray:
        """The numbers of those that pass, the best first."""
        passing = np.flatnonzero((rows[:, 2] > self.score_threshold) & _have_area(rows[:, 3:]))
        return passing[np.argsort(-rows[passing, 2], kind="stable")[: self.most_boxes]]


@dataclass(frozen=True)
class AnchoredBoxes(BoxDecoder):
    """For each level's class logits, and then each level's codes of boxes, which a subclass applies to the anchors.

    A map's channels go by anchor, and then by class or by place in the code.
    """

    iou_threshold: float
    most_candidates: int  # of an image, before NMS
    softmax: bool  # over the classes and then background; otherwise each class has a sigmoid
    strides: Sequence[Sequence[float]]  # of each level, across and down
    first_anchors: Sequence[Sequence[Sequence[float]]]  # of each level, those of its first cell: x1, y1, x2, y2

    def as_fractions(self, outputs: Sequence[np.ndarray], input_size: Size) -> Boxes:
        logits, codes, anchors = self._promising(outputs)
        if self.softmax:
            odds = np.exp(logits - logits.max(1, keepdims=True))
            scores = odds[:, :-1] / odds.sum(1, keepdims=True)
        else:
            scores = np.exp(-np.logaddexp(0, -logits))
        rows, labels = np.nonzero(scores > self.score_threshold)
        best = _best_first(scores[rows, labels], self.most_candidates)
        rows, labels = rows[best], labels[best]
        corners = (self.shifted(anchors[rows], codes[rows]) / (*input_size, *input_size)).clip(0, 1)
        candidates = Boxes(corners.astype(np.float32), scores[rows, labels], labels)
        candidates = candidates.take(_have_area(candidates.boxes))
        return candidates.take(suppress(candidates.boxes, candidates.labels, self.iou_threshold, self.most_boxes))

    def anchors(self, level: int, shape: Sequence[int]) -> np.ndarray:
        """All those of a level whose maps end in this shape: by row, then column, then anchor."""
        rows, columns, own = np.indices((*shape[-2:], len(self.first_anchors[level]))).reshape(3, -1)
        return self._anchors_at(level, rows, columns, own)

    def shifted(self, anchors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """The boxes that these codes make of their anchors, in the input's pixels."""
        raise NotImplementedError

    def _anchors_at(self, level: int, rows: np.ndarray, columns: np.ndarray, own: np.ndarray) -> np.ndarray:
        across, down = self.strides[level]
        return np.array(self.first_anchors[level])[own] + np.array([columns * across, rows * down] * 2).T

    def _promising(self, outputs: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The logits, codes and corners of the few anchors that could pass the threshold.

        A class's probability is at most the sigmoid of its lead over background.
        """
        threshold = min(max(self.score_threshold, 1e-30), 1 - 1e-6)
        least_lead, parts = math.log(threshold / (1 - threshold)) - 1e-3, []
        for level, first_anchors in enumerate(self.first_anchors):
            maps = outputs[level], outputs[len(self.strides) + level]
            logits, codes = (each.reshape(len(first_anchors), -1, each.shape[1] * each.shape[2]) for each in maps)
            leads = logits[:, :-1].max(1) - logits[:, -1] if self.softmax else logits.max(1)
            cells, own = np.divmod(np.flatnonzero(least_lead < leads.T), len(leads))  # quicker than nonzero
            anchors = self._anchors_at(level, *np.divmod(cells, maps[0].shape[2]), own)
            parts.append((logits[own, :, cells], codes[own, :, cells], anchors))
        return tuple(map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class BoxDeltas(AnchoredBoxes):
    """A code is the offsets of a centre and a log size, in MMDet's delta coding."""

    stds: Sequence[float]
    means: Sequence[float]
    largest_log_scale: float  # of a box's side over its anchor's, either way

    def shifted(self, anchors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        deltas, sizes = codes * self.stds + self.means, anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + sizes * (0.5 + deltas[:, :2])
        halves = sizes * np.exp(deltas[:, 2:].clip(-self.largest_log_scale, self.largest_log_scale)) / 2
        return np.concatenate([centres - halves, centres + halves], 1)


@dataclass(frozen=True)
class BoxDistributions(AnchoredBoxes):
    """For the left, top, right and bottom, a code has the logits of being 0, 1, 2... anchor sides from the centre."""

    bins: int

    def shifted(self, anchors: np.ndarray, codes: np.ndarray) -> np.ndarray:
        logits, sizes = codes.reshape(-1, 4, self.bins), anchors[:, 2:] - anchors[:, :2]
        odds = np.exp(logits - logits.max(2, keepdims=True))
        distances, centres = odds @ np.arange(self.bins) / odds.sum(2), anchors[:, :2] + sizes / 2
        return np.concatenate([centres - sizes * distances[:, :2], centres + sizes * distances[:, 2:]], 1)


def _have_area(corners: np.ndarray) -> np.ndarray:
    return (corners[:, 2] > corners[:, 0]) & (corners[:, 3] > corners[:, 1])


def _best_first(scores: np.ndarray, most: int) -> np.ndarray:
    """Of equal scores, the earlier wins, as in ONNX and in the C library."""
    least = np.partition(scores, -most)[-most] if len(scores) > most else -1
    rows = np.flatnonzero(scores >= least)
    return rows[np.argsort(-scores[rows], kind="stable")[:most]]
