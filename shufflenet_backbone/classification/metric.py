"""Top-1 and top-5 accuracy, in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS


@METRICS.register_module()
class TopAccuracy(BaseMetric):
    """Gives the percentage of images whose label is ranked first, and the percentage where it is in the first five.

    Args:
        collect_device: Where several processes gather their results, as in MMEngine's ``BaseMetric``.
        prefix: What the figures' names start with, in place of ``accuracy``.
        collect_dir: A folder to gather the results through, as in ``BaseMetric``.
    """

    default_prefix = "accuracy"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keep whether each image's label is first, and whether it is in the first five."""
        for sample in data_samples:
            label = sample["label"]
            ranked_labels = sample["ranking"].labels
            self.results.append([label in ranked_labels[:1], label in ranked_labels[:5]])

    def compute_metrics(self, results: list[list[bool]]) -> dict[str, float]:
        """Return the figures, by name, from what ``process`` kept."""
        top1, top5 = (100 * np.mean(results, axis=0)).tolist()
        return dict(top1=top1, top5=top5, top1_stderr=_standard_error(top1, len(results)))


def _standard_error(percent_right: float, image_count: int) -> float:
    """Return the standard error of an accuracy, in percent.

    Agresti and Coull add two right answers and two wrong ones, so that full marks on a few images are not certain.
    """
    right_count = percent_right / 100 * image_count + 2
    total_count = image_count + 4
    share = right_count / total_count
    return 100 * (share * (1 - share) / total_count) ** 0.5
