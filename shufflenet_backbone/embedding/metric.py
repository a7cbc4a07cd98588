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
    """Scores the pairs that the data lists, or else makes some. A figure that the data is too small for is left out.

    Args:
        collect_device: Where several processes gather their results, as in MMEngine's ``BaseMetric``.
        prefix: What the figures' names start with, in place of ``pairs``.
        collect_dir: A folder to gather the results through, as in ``BaseMetric``.
    """

    default_prefix = "pairs"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keep each image's embedding, and its teacher's."""
        for sample in data_samples:
            number, identity, vector = embedded_of(sample)
            teacher_vector = sample.get("teacher_embedding")
            teacher_cosine = sample.get("teacher_cosine")
            self.results.append([number, identity, vector, teacher_vector, teacher_cosine])

    def compute_metrics(self, results: list[list[Any]]) -> dict[str, float]:
        """Return the figures, by name, from what ``process`` kept."""
        numbers, identities, vectors, teacher_vectors, teacher_cosines = zip(*results, strict=True)
        has_teacher = teacher_cosines[0] is not None
        images = list(map(Embedded, numbers, identities, vectors))
        pairs = Pairs.among(images, self.dataset_meta.get("pairs"))
        is_unlabelled = not pairs.same.any()
        if has_teacher and is_unlabelled:
            by_teacher = list(map(Embedded, numbers, identities, teacher_vectors))
            impostors = Impostors.among(images, by_teacher)
        else:
            impostors = Impostors.among(images)

        figures: dict[str, float] = {}
        if pairs.can_be_scored:
            figures.update(_accuracy(pairs))
            figures.update(_true_accept_rates(pairs, impostors))
        tail = impostors.tail()
        if tail is not None:
            figures.update(tail._asdict())
        if has_teacher:
            figures["teacher_cosine"] = np.mean(teacher_cosines)
        return {name: float(value) for name, value in figures.items()}


def _accuracy(pairs: Pairs) -> dict[str, float]:
    """Return the mean accuracy of the folds, and its standard error."""
    is_right = pairs.accepted() == pairs.same
    accuracies = [100 * is_right[pairs.folds == fold].mean() for fold in np.unique(pairs.folds)]
    standard_error = np.std(accuracies, ddof=1) / np.sqrt(len(accuracies))
    return dict(accuracy=float(np.mean(accuracies)), accuracy_error=standard_error)


def _true_accept_rates(pairs: Pairs, impostors: Impostors) -> dict[str, float]:
    """Return the percentage of true pairs that are accepted, at each false-accept rate that can be measured."""
    true_cosines = pairs.cosines[pairs.same]
    figures = {}
    for rate in FALSE_ACCEPT_RATES:
        threshold = impostors.threshold_at(float(rate))
        if threshold is not None:
            figures[f"tar_at_far_{rate}"] = 100 * (true_cosines > threshold).mean()
    return figures


def embedded_of(sample: dict[str, Any]) -> Embedded:
    """Return an image's number, identity and embedding.

    Args:
        sample: The image's data sample, after the model has made its prediction.
    """
    return Embedded(sample["number"], sample["label"], sample["embedding"])
