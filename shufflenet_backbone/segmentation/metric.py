"""IoU of each class, from one confusion matrix."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.registry import METRICS
from PIL import Image

from shufflenet_runtime.results import IGNORE

from ..tasks.uncertainty import blocks_of, jackknife
from . import cityscapes


@METRICS.register_module()
class MaskMetric(BaseMetric):
    """In percent. As in Cityscapes' scripts, the mean leaves out classes that are neither true nor predicted.

    Args:
        per_class: Report each class too.
        label_ids_dir: Also write each prediction there as Cityscapes' labelIds, for its evaluation server.
    """

    default_prefix = "seg"

    def __init__(self, per_class: bool = False, label_ids_dir: str | None = None) -> None:
        super().__init__()
        self.per_class, self.label_ids_dir = per_class, label_ids_dir

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        count = len(self.dataset_meta["classes"])
        for sample in data_samples:
            truth, found = (sample[key]["data"][0].cpu().numpy() for key in ("gt_sem_seg", "pred_sem_seg"))
            confusion = np.bincount((truth * count + found).ravel(), minlength=(IGNORE + 1) * count)
            confusion = confusion.reshape(-1, count)[:count]
            self.results.append(np.stack([confusion.diagonal(), confusion.sum(1), confusion.sum(0)]))
            if self.label_ids_dir:
                self._write_label_ids(found, Path(self.label_ids_dir, Path(sample["img_path"]).stem + "_labelIds.png"))

    def _write_label_ids(self, labels: np.ndarray, path: Path) -> None:
        table = np.array([cityscapes.LABEL_IDS[name] for name in self.dataset_meta["classes"]], np.uint8)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(table[labels]).save(path)

    def compute_metrics(self, results: list[np.ndarray]) -> dict[str, float]:
        right, true, predicted = np.sum(results, 0)
        if not true.any():  # Cityscapes' test split has no labels
            return {}
        unions = true + predicted - right
        names = self.dataset_meta["classes"]
        ious = {f"class/{names[label]}": float(100 * right[label] / unions[label]) for label in np.flatnonzero(unions)}
        overall = dict(mIoU=float(np.mean(list(ious.values()))), aAcc=float(100 * right.sum() / true.sum()))
        if len(results) > 1:
            overall["mIoU_stderr"] = _standard_error(np.array(results))
        return overall | ious if self.per_class else overall


def _standard_error(counts: np.ndarray) -> float:
    """That of the mean IoU, from images x (right, true, predicted) x classes."""
    blocks = blocks_of(len(counts))
    by_block = np.add.reduceat(counts, np.unique(blocks, return_index=True)[1])
    right, true, predicted = (by_block.sum(0) - by_block).transpose(1, 0, 2)
    unions = true + predicted - right
    return jackknife(100 * (right / unions.clip(1)).sum(1) / (unions > 0).sum(1).clip(1))
