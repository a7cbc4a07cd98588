"""A segmenter's mistakes."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from mmengine.structures import BaseDataElement
from PIL import Image

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resampling import nearest
from shufflenet_runtime.images.resizing import LimitSize
from shufflenet_runtime.results import IGNORE, Mask

from ..tasks.report import WORST_SHOWN, Example, Report, Reporter

EDGE = 3  # pixels from a true boundary
_SHOWN_AT = LimitSize(640)


@dataclass(order=True)
class _Outcome:
    wrong_share: float
    path: str
    confusion: Counter[tuple[int, int]] = field(compare=False)
    wrong_at_edges: int = field(compare=False)
    masks: tuple[Mask, ...] = field(compare=False)  # only the worst images keep theirs


class MaskReporter(Reporter[_Outcome]):
    """Reports a segmenter's mistakes. It draws no precision curves, since a mask has no scores."""

    _worst: Sequence[_Outcome] = ()

    @staticmethod
    def truth_of(sample: BaseDataElement) -> Mask:
        return Mask(sample.gt_sem_seg.data[0].byte().numpy())

    def outcome_of(self, sample: dict[str, Any]) -> _Outcome:
        truth = sample["gt_sem_seg"]["data"][0].byte().cpu().numpy()
        predicted = sample["pred_sem_seg"]["data"][0].byte().cpu().numpy()
        confusion = _confusion(truth, predicted)
        is_wrong = (truth != predicted) & (truth != IGNORE)
        neighbourhood = np.ones((2 * EDGE + 1, 2 * EDGE + 1), np.uint8)
        is_at_an_edge = cv2.morphologyEx(truth, cv2.MORPH_GRADIENT, neighbourhood) > 0
        outcome = _Outcome(
            wrong_share=is_wrong.sum() / max(confusion.total(), 1),
            path=sample["img_path"],
            confusion=confusion,
            wrong_at_edges=int((is_wrong & is_at_an_edge).sum()),
            masks=(_small_mask(truth), _small_mask(predicted)),
        )
        self._keep_masks_of_the_worst(outcome)
        return outcome

    def _keep_masks_of_the_worst(self, newcomer: _Outcome) -> None:
        ranked = sorted([*self._worst, newcomer], reverse=True)
        for outcome in ranked[WORST_SHOWN:]:
            outcome.masks = ()
        self._worst = ranked[:WORST_SHOWN]

    def summarise(self, outcomes: Sequence[_Outcome]) -> Report:
        confusion = Counter[tuple[int, int]]()
        for outcome in outcomes:
            confusion.update(outcome.confusion)
        wrong = sum(count for (truth, predicted), count in confusion.items() if truth != predicted)
        wrong_at_edges = sum(outcome.wrong_at_edges for outcome in outcomes)
        worst = [outcome for outcome in heapq.nlargest(WORST_SHOWN, outcomes) if outcome.wrong_share]
        return Report(
            unit="pixels",
            method=f"A wrong pixel is at an edge if it lies within {EDGE} of a boundary in the labels.",
            confusion=confusion,
            worst=[_example(outcome) for outcome in worst],
            errors={"at an edge": wrong_at_edges, "inside a region": wrong - wrong_at_edges},
            draw=_draw_small,
        )


def _confusion(truth: np.ndarray, predicted: np.ndarray) -> Counter[tuple[int, int]]:
    """Count the pixels by their true and their predicted label, leaving out those that are ignored."""
    pairs = truth.astype(np.uint16) * 256 + predicted
    counts = np.bincount(pairs.ravel())[: IGNORE * 256]
    return Counter({divmod(pair, 256): int(counts[pair]) for pair in np.flatnonzero(counts).tolist()})


def _small_mask(labels: np.ndarray) -> Mask:
    return Mask(nearest(labels, _SHOWN_AT.size_for(Size.of_shape(labels.shape))))


def _draw_small(mask: Mask, image: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Draw a mask, which has already been made small, on its image at the same size."""
    small = Image.fromarray(image).resize(Size.of_shape(mask.labels.shape))
    return mask.draw(small, classes)


def _example(outcome: _Outcome) -> Example:
    truth, predicted = outcome.masks
    return Example(outcome.path, f"{outcome.wrong_share:.0%} of its pixels are wrong", truth, predicted)
