"""A segmenter's mistakes."""

import heapq
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from mmengine.registry import METRICS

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


@METRICS.register_module()
class MaskReporter(Reporter[_Outcome]):
    """It has no curves, since a mask has no scores."""

    _worst: Sequence[_Outcome] = ()

    def outcome_of(self, sample: dict[str, Any]) -> _Outcome:
        truth, found = (sample[key]["data"][0].byte().cpu().numpy() for key in ("gt_sem_seg", "pred_sem_seg"))
        counts = np.bincount((truth.astype(np.uint16) << 8 | found).ravel())[: IGNORE << 8]
        confusion = Counter({divmod(pair, 256): int(counts[pair]) for pair in np.flatnonzero(counts).tolist()})
        wrong = (truth != found) & (truth != IGNORE)
        at_edges = cv2.morphologyEx(truth, cv2.MORPH_GRADIENT, np.ones((2 * EDGE + 1,) * 2, np.uint8)) > 0
        masks = tuple(Mask(nearest(each, _SHOWN_AT.size_for(Size.of_shape(each.shape)))) for each in (truth, found))
        share = wrong.sum() / max(confusion.total(), 1)
        outcome = _Outcome(share, sample["img_path"], confusion, int((wrong & at_edges).sum()), masks)
        self._worst = heapq.nlargest(WORST_SHOWN + 1, [*self._worst, outcome])
        for spared in self._worst[WORST_SHOWN:]:
            spared.masks = ()
        self._worst = self._worst[:WORST_SHOWN]
        return outcome

    def summarise(self, outcomes: Sequence[_Outcome]) -> Report:
        confusion = Counter[tuple[int, int]]()
        for outcome in outcomes:
            confusion.update(outcome.confusion)
        wrong, at_edges = (
            sum(n for (truth, found), n in confusion.items() if truth != found),
            sum(each.wrong_at_edges for each in outcomes),
        )
        worst = [each for each in heapq.nlargest(WORST_SHOWN, outcomes) if each.wrong_share]
        return Report(
            unit="pixels",
            method=f"A wrong pixel is at an edge if it lies within {EDGE} of a boundary in the labels.",
            confusion=confusion,
            worst=[
                Example(each.path, f"{each.wrong_share:.0%} of its pixels are wrong", each.masks[0], each.masks[1])
                for each in worst
            ],
            errors={"at an edge": at_edges, "inside a region": wrong - at_edges},
        )
