"""Verification accuracy and true-accept rates, in percent; and the thresholds that galleries go by."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from .verification import Embedded, Impostors, Pairs

FALSE_ACCEPT_RATES = ("1e-2", "1e-3", "1e-4")


@METRICS.register_module()
class PairMetric(BaseMetric):
    """Scores the data's listed pairs, or makes some. A figure that the data is too small for is left out."""

    default_prefix = "pairs"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        self.results += [
            [*embedded_of(sample), sample.get("teacher_embedding"), sample.get("teacher_cosine")]
            for sample in data_samples
        ]

    def compute_metrics(self, results: list[list[Any]]) -> dict[str, float]:
        numbers, identities, vectors, teacher_vectors, teacher_cosines = zip(*results, strict=True)
        images, figures = list(map(Embedded, numbers, identities, vectors)), dict[str, Any]()
        pairs, has_teacher = Pairs.among(images, self.dataset_meta.get("pairs")), teacher_cosines[0] is not None
        if has_teacher and not pairs.same.any():
            impostors = Impostors.among(images, by_teacher=list(map(Embedded, numbers, identities, teacher_vectors)))
        else:
            impostors = Impostors.among(images)
        if pairs.can_be_scored:
            right = pairs.accepted() == pairs.same
            by_fold = [100 * right[pairs.folds == fold].mean() for fold in np.unique(pairs.folds)]
            figures.update(accuracy=np.mean(by_fold), accuracy_error=np.std(by_fold, ddof=1) / np.sqrt(len(by_fold)))
            for rate in FALSE_ACCEPT_RATES:
                if (threshold := impostors.threshold_at(float(rate))) is not None:
                    figures[f"tar_at_far_{rate}"] = 100 * (pairs.cosines[pairs.same] > threshold).mean()
        if tail := impostors.tail():
            figures.update(tail._asdict())
        if has_teacher:
            figures["teacher_cosine"] = np.mean(teacher_cosines)
        return {name: float(value) for name, value in figures.items()}


def embedded_of(sample: dict[str, Any]) -> Embedded:
    """From what the model's prediction left in it."""
    return Embedded(sample["number"], sample["label"], sample["embedding"])
