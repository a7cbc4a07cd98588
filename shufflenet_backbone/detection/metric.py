"""COCO's twelve box figures, on the labels as the data set read them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS

FIGURES = "mAP mAP_50 mAP_75 mAP_s mAP_m mAP_l AR_1 AR_10 AR_100 AR_s AR_m AR_l".split()  # noqa: SIM905


@METRICS.register_module()
class BoxMetric(BaseMetric):
    """Needs ``"truth"`` among the pipeline's ``meta_keys``. A figure with nothing to measure is -1."""

    default_prefix = "coco"

    def __init__(self, per_class: bool = False) -> None:
        super().__init__()
        self.per_class = per_class

    def process(self, data_batch: Any, data_samples: Sequence[dict[str, Any]]) -> None:
        for sample in data_samples:
            found = [sample["pred_instances"][field].cpu().numpy() for field in ("bboxes", "scores", "labels")]
            self.results.append((sample["truth"], *found))

    def compute_metrics(self, results: list[tuple[np.ndarray, ...]]) -> dict[str, float]:
        classes = self.dataset_meta["classes"]
        truths, detections = [], []
        for image, (truth, boxes, scores, labels) in enumerate(results):
            truths += _records(image, truth["box"], truth["label"], area=truth["area"], iscrowd=truth["crowd"] * 1)
            areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
            detections += _records(image, boxes, labels, area=areas, score=scores)
        evaluation = COCOeval_faster(
            *(_indexed(records, len(results), len(classes)) for records in (truths, detections)),
            iouType="bbox",
            print_function=lambda *_: None,
        )
        evaluation.run()
        figures = dict(zip(FIGURES, map(float, evaluation.stats), strict=False))
        for label, name in enumerate(classes if self.per_class else ()):
            precision = evaluation.eval["precision"][:, :, label, 0, -1]
            if (precision >= 0).any():
                figures[f"class/{name}"] = float(precision.mean())
        return figures


def _records(image: int, boxes: np.ndarray, labels: np.ndarray, **more: np.ndarray) -> list[dict[str, Any]]:
    sized = np.concatenate([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]], 1)
    columns = dict(bbox=sized, category_id=labels, **more)
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), image_id=image) for row in rows]


def _indexed(records: list[dict[str, Any]], images: int, classes: int) -> COCO:
    for number, record in enumerate(records, start=1):
        record["id"] = number
    content = dict(images=[{"id": i} for i in range(images)], categories=[{"id": i} for i in range(classes)])
    return COCO(dict(content, annotations=records), print_function=lambda *_: None)
