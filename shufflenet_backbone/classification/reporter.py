"""A classifier's mistakes."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.registry import METRICS

from shufflenet_runtime.results import Ranking

from ..tasks.report import WORST_SHOWN, Example, Report, Reporter, precision_curve

Outcome = tuple[str, int, Ranking]  # an image's path, its label, and what was predicted


@METRICS.register_module()
class RankingReporter(Reporter[Outcome]):
    """The worst images are those on which it was surest of a wrong class."""

    def outcome_of(self, sample: dict[str, Any]) -> Outcome:
        return sample["img_path"], sample["label"], sample["ranking"]

    def summarise(self, outcomes: Sequence[Outcome]) -> Report:
        wrong = sorted((each for each in outcomes if each[2].labels[0] != each[1]), key=lambda each: -each[2].scores[0])
        claims, totals = defaultdict(list), Counter(label for _, label, _ in outcomes)
        for _, label, ranking in outcomes:
            for claimed, score in zip(*ranking, strict=True):
                claims[claimed].append((score, claimed == label))
        curves = {}
        for label, total in totals.items():
            scores, right = np.reshape(claims[label], (-1, 2)).T
            curves[label] = precision_curve(scores, right, total)
        second = sum(label in ranking.labels[:2] for _, label, ranking in wrong)
        return Report(
            unit="images",
            method="An image counts for its likeliest class. The curves use the scores of its top five.",
            confusion=Counter((label, ranking.labels[0]) for _, label, ranking in outcomes),
            worst=[
                Example(path, f"{ranking.scores[0]:.0%} sure of a wrong class", Ranking([label], []), ranking)
                for path, label, ranking in wrong[:WORST_SHOWN]
            ],
            errors={"right class second": second, "right class lower": len(wrong) - second},
            curves=curves,
        )
