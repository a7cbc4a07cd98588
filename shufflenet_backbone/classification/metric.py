"""Top-1 and top-5 accuracy, in percent."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS


@METRICS.register_module()
class TopAccuracy(BaseMetric):
    """The percentage of images whose label is ranked first, and the percentage where it is in the first five."""

    default_prefix = "accuracy"

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            self.results.append([sample["label"] in sample["ranking"].labels[:top] for top in (1, 5)])

    def compute_metrics(self, results: list[list[bool]]) -> dict[str, float]:
        top1, top5 = (100 * np.mean(results, 0)).tolist()
        # Agresti and Coull's two more of each kind, so that full marks on a few images are not taken for certain.
        share = (top1 / 100 * len(results) + 2) / (len(results) + 4)
        return dict(top1=top1, top5=top5, top1_stderr=100 * (share * (1 - share) / (len(results) + 4)) ** 0.5)
