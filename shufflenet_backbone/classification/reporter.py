"""A classifier's mistakes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from mmengine.structures import BaseDataElement

from shufflenet_runtime.results import Ranking

from ..tasks.report import WORST_SHOWN, Example, Report, Reporter, precision_curve


class _Outcome(NamedTuple):
    path: str
    label: int
    ranking: Ranking


class RankingReporter(Reporter[_Outcome]):
    """Reports a classifier's mistakes. The worst images are those on which it was surest of a wrong class."""

    @staticmethod
    def truth_of(sample: BaseDataElement) -> Ranking:
        return Ranking([sample.label], [])

    def outcome_of(self, sample: dict[str, Any]) -> _Outcome:
        return _Outcome(sample["img_path"], sample["label"], sample["ranking"])

    def summarise(self, outcomes: Sequence[_Outcome]) -> Report:
        wrong = [outcome for outcome in outcomes if outcome.ranking.labels[0] != outcome.label]
        wrong.sort(key=lambda outcome: -outcome.ranking.scores[0])
        right_class_second = sum(label in ranking.labels[:2] for _, label, ranking in wrong)
        return Report(
            unit="images",
            method="An image counts for its likeliest class. The curves use the scores of its top five.",
            confusion=Counter((label, ranking.labels[0]) for _, label, ranking in outcomes),
            worst=[
                Example(path, f"{ranking.scores[0]:.0%} sure of a wrong class", Ranking([label], []), ranking)
                for path, label, ranking in wrong[:WORST_SHOWN]
            ],
            errors={"right class second": right_class_second, "right class lower": len(wrong) - right_class_second},
            curves=_curves(outcomes),
        )


def _curves(outcomes: Sequence[_Outcome]) -> dict[int, list[float]]:
    """Return the precision curve of each class that some image has."""
    claims = defaultdict(list)  # by class: the score that each image gave it, and whether that image has it
    for _, label, ranking in outcomes:
        for claimed, score in zip(ranking.labels, ranking.scores, strict=True):
            claims[claimed].append((score, claimed == label))
    curves = {}
    for label, total in Counter(outcome.label for outcome in outcomes).items():
        scores, right = np.reshape(claims[label], (-1, 2)).T
        curves[label] = precision_curve(scores, right, total)
    return curves
