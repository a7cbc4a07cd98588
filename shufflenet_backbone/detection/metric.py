"""COCO's twelve figures for boxes, and three for masks, on the labels as the data set read them."""

import io
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from typing import Any

import numpy as np
from mmdet.evaluation import CocoMetric
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

from shufflenet_runtime.results import Boxes

from ..data.hold_out import FEWEST_TO_CHOOSE_BY
from ..tasks.uncertainty import jackknife
from .mistakes import best_threshold, judge
from .scoring import ALL_SIZES, evaluate

COCO_LIMIT = 100  # COCO counts this many detections of one class in an image

# These are indices into the ``SIZES`` and the ``IOU_THRESHOLDS`` of ``scoring``.
_SIZE_OF_SUFFIX = dict(s=1, m=2, l=3)
_IOU_50 = 0
_IOU_75 = 5


@METRICS.register_module()
class BoxMetric(BaseMetric):
    """COCO's average precision and recall for boxes. The pipeline's ``meta_keys`` must include ``"truth"``.

    A figure with nothing to measure is -1. If some image has more objects than COCO's limit, then every detection
    counts, and ``AR_all`` is given too.

    Args:
        per_class: Whether to give each class's AP too.
        choose_threshold: Whether to give ``score_threshold`` too, which is the threshold with about the best F1.
    """

    default_prefix = "coco"

    def __init__(self, per_class: bool = False, choose_threshold: bool = False) -> None:
        super().__init__()
        self.per_class = per_class
        self.choose_threshold = choose_threshold

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keep each image's truth and its detections."""
        for sample in data_samples:
            predicted = sample["pred_instances"]
            boxes, scores, labels = (predicted[field].cpu().numpy() for field in ("bboxes", "scores", "labels"))
            self.results.append((sample["truth"], boxes, scores, labels))

    def compute_metrics(self, results: list[tuple[np.ndarray, ...]]) -> dict[str, float]:
        """Return the figures, by name.

        Args:
            results: For each image, its truth as rows of ``BOX``, and the boxes, scores and labels of its detections.
        """
        classes = self.dataset_meta["classes"]
        truths = [truth for truth, *_ in results]
        detections = [Boxes(boxes, scores, labels) for _, boxes, scores, labels in results]
        limits = _detection_limits(truths)
        curves = evaluate(truths, detections, len(classes), list(limits.values()))

        class_precisions = curves.precision[:, ALL_SIZES]
        figures = dict(
            mAP=_mean(class_precisions),
            mAP_50=_mean(class_precisions[:, _IOU_50]),
            mAP_75=_mean(class_precisions[:, _IOU_75]),
        )
        for suffix, size in _SIZE_OF_SUFFIX.items():
            figures[f"mAP_{suffix}"] = _mean(curves.precision[:, size])
        for limit_index, name in enumerate(limits):
            figures[name] = _mean(curves.recall[:, limit_index, ALL_SIZES])
        for suffix, size in _SIZE_OF_SUFFIX.items():
            figures[f"AR_{suffix}"] = _mean(curves.recall[:, -1, size])
        figures["mAP_stderr"] = _standard_error(curves.without_blocks)

        if self.per_class:
            for name, precisions in zip(classes, class_precisions, strict=True):
                if not np.isnan(precisions).all():
                    figures[f"class/{name}"] = _mean(precisions)
        if self.choose_threshold and len(truths) >= FEWEST_TO_CHOOSE_BY:
            judged = [judge(truth, boxes) for truth, boxes in zip(truths, detections, strict=True)]
            threshold = best_threshold(judged)
            if threshold is not None:
                figures["score_threshold"] = threshold
        return figures


def _detection_limits(truths: Sequence[np.ndarray]) -> dict[str, int]:
    """Return, by the name of each recall, how many detections of one class in an image count for it."""
    limits = {f"AR_{limit}": limit for limit in (1, 10, COCO_LIMIT)}
    most_objects = max((~truth["crowd"]).sum() for truth in truths)
    if most_objects > COCO_LIMIT:
        limits["AR_all"] = sys.maxsize
    return limits


def _mean(values: np.ndarray) -> float:
    """Return the mean of the values that are not NaN, or -1 if there are none."""
    return -1.0 if np.isnan(values).all() else float(np.nanmean(values))


def _standard_error(without_blocks: np.ndarray) -> float:
    """Return the standard error of the mAP, or -1, from each class's AP without each block of images."""
    class_counts = (~np.isnan(without_blocks)).sum(axis=0)
    has_classes = class_counts > 0
    mean_precisions = np.nansum(without_blocks, axis=0)[has_classes] / class_counts[has_classes]
    error = jackknife(mean_precisions)
    return -1.0 if np.isnan(error) else error


@METRICS.register_module()
class OutlineMetric(CocoMetric):
    """MMDet's mAP of masks, with no file to read or write. The ``meta_keys`` must include ``"instances"``."""

    def __init__(self) -> None:
        super().__init__(metric="segm", metric_items=["mAP", "mAP_50", "mAP_75"])

    def compute_metrics(self, results: list[tuple[dict[str, object], ...]]) -> dict[str, float]:
        """Return the three figures, by name. They are 0 if nothing was detected."""
        with redirect_stdout(io.StringIO()):  # pycocotools prints its progress
            figures = super().compute_metrics(results)
        names = [f"segm_{item}" for item in self.metric_items]
        return {name: float(figures.get(name, 0)) for name in names}
