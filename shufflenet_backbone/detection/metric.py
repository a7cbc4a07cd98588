"""COCO's twelve box figures, and three for masks, on the labels as the data set read them."""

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
from .scoring import evaluate

COCO_LIMIT = 100  # detections of one class in an image


@METRICS.register_module()
class BoxMetric(BaseMetric):
    """Needs ``"truth"`` among the pipeline's ``meta_keys``. A figure with nothing to measure is -1.

    Where an image has more objects than COCO's limit, every detection counts, and ``AR_all`` is given too.
    ``choose_threshold`` adds ``score_threshold``, that at which the detections are most right.
    """

    default_prefix = "coco"

    def __init__(self, per_class: bool = False, choose_threshold: bool = False) -> None:
        super().__init__()
        self.per_class, self.choose_threshold = per_class, choose_threshold

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = [sample["pred_instances"][field].cpu().numpy() for field in ("bboxes", "scores", "labels")]
            self.results.append((sample["truth"], *found))

    def compute_metrics(self, results: list[tuple[np.ndarray, ...]]) -> dict[str, float]:
        classes, truths = self.dataset_meta["classes"], [truth for truth, *_ in results]
        limits = {f"AR_{limit}": limit for limit in (1, 10, COCO_LIMIT)}
        if max((~truth["crowd"]).sum() for truth in truths) > COCO_LIMIT:
            limits["AR_all"] = sys.maxsize
        detections = [Boxes(*found) for _, *found in results]
        precision, recall, without_blocks = evaluate(truths, detections, len(classes), [*limits.values()])
        sizes = dict(s=1, m=2, l=3)
        figures = dict(mAP=precision[:, 0], mAP_50=precision[:, 0, 0], mAP_75=precision[:, 0, 5])
        figures |= {f"mAP_{name}": precision[:, size] for name, size in sizes.items()}
        figures |= {name: recall[:, limit, 0] for limit, name in enumerate(limits)}
        figures |= {f"AR_{name}": recall[:, -1, size] for name, size in sizes.items()}
        scored = (~np.isnan(without_blocks)).sum(0)
        figures["mAP_stderr"] = np.array(jackknife(np.nansum(without_blocks, 0)[scored > 0] / scored[scored > 0]))
        for name, own in zip(classes, precision[:, 0], strict=True):
            if self.per_class and not np.isnan(own).all():
                figures[f"class/{name}"] = own
        may_choose = self.choose_threshold and len(truths) >= FEWEST_TO_CHOOSE_BY
        if may_choose and (chosen := best_threshold(list(map(judge, truths, detections)))):
            figures["score_threshold"] = np.array(chosen)
        return {name: -1.0 if np.isnan(each).all() else float(np.nanmean(each)) for name, each in figures.items()}


@METRICS.register_module()
class OutlineMetric(CocoMetric):
    """MMDet's mAP of masks, with no file to read or write. Needs ``"instances"`` among the ``meta_keys``."""

    def __init__(self) -> None:
        super().__init__(metric="segm", metric_items=["mAP", "mAP_50", "mAP_75"])

    def compute_metrics(self, results: list[tuple[dict[str, object], ...]]) -> dict[str, float]:
        with redirect_stdout(io.StringIO()):
            figures = super().compute_metrics(results)
        return {f"segm_{name}": float(figures.get(f"segm_{name}", 0)) for name in self.metric_items}
