"""An embedder's mistakes."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.registry import METRICS

from shufflenet_runtime.results import Embedding

from ..tasks.report import WORST_SHOWN, Example, Report, Reporter, precision_curve
from .metric import embedded_of
from .verification import Embedded, Pairs

KINDS = ("two identities", "one identity")


@METRICS.register_module()
class PairReporter(Reporter[tuple[str, Embedded]]):
    """The worst pairs are the most alike of two identities, and the least alike of one."""

    def outcome_of(self, sample: dict[str, Any]) -> tuple[str, Embedded]:
        return sample["img_path"], embedded_of(sample)

    def summarise(self, outcomes: Sequence[tuple[str, Embedded]]) -> Report:
        pairs = Pairs.among([image for _, image in outcomes], self.data.metainfo.get("pairs"))
        accepted, rising = pairs.accepted(), np.argsort(pairs.cosines)
        wrong = rising[(accepted != pairs.same)[rising]]
        rejected, let_in = wrong[pairs.same[wrong]], wrong[~pairs.same[wrong]][::-1]
        by_number = {image.number: (path, Embedding(image.vector)) for path, image in outcomes}
        worst = []
        for at in [*let_in[: WORST_SHOWN // 2], *rejected[: WORST_SHOWN // 2]]:
            (path, first), (other, second) = (by_number[number] for number in pairs.numbers[at])
            caption = f"{KINDS[int(pairs.same[at])]}, with a cosine of {pairs.cosines[at]:.2f}"
            worst.append(Example(path, caption, first, second, other))
        return Report(
            unit="pairs",
            method="Each fold of pairs is judged at the threshold that is best on the other folds.",
            confusion=Counter(zip(pairs.same.astype(int).tolist(), accepted.astype(int).tolist(), strict=True)),
            worst=worst,
            errors={"falsely accepted": len(let_in), "falsely rejected": len(rejected)},
            curves={1: precision_curve(pairs.cosines, pairs.same, max(pairs.same.sum(), 1))},
            classes=KINDS,
            legend="Each row is a pair that it judged wrongly.",
        )
