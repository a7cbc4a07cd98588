"""The IoU of each class, and the accuracy over all pixels."""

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
    """Gives ``mIoU`` and the pixel accuracy ``aAcc``, in percent.

    As in Cityscapes' scripts, the mean leaves out classes that are neither true nor predicted anywhere.

    Args:
        per_class: Whether to give each class's IoU too.
        label_ids_dir: A folder to write each prediction to as Cityscapes' labelIds, for its evaluation server.
    """

    default_prefix = "seg"

    def __init__(self, per_class: bool = False, label_ids_dir: str | None = None) -> None:
        super().__init__()
        self.per_class = per_class
        self.label_ids_dir = label_ids_dir

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        """Keep each image's counts of pixels."""
        class_count = len(self.dataset_meta["classes"])
        for sample in data_samples:
            truth = sample["gt_sem_seg"]["data"][0].cpu().numpy()
            prediction = sample["pred_sem_seg"]["data"][0].cpu().numpy()
            self.results.append(_pixel_counts(truth, prediction, class_count))
            if self.label_ids_dir:
                name = f"{Path(sample['img_path']).stem}_labelIds.png"
                self._write_label_ids(prediction, Path(self.label_ids_dir, name))

    def _write_label_ids(self, labels: np.ndarray, path: Path) -> None:
        label_ids = np.array([cityscapes.LABEL_IDS[name] for name in self.dataset_meta["classes"]], np.uint8)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(label_ids[labels]).save(path)

    def compute_metrics(self, results: list[np.ndarray]) -> dict[str, float]:
        """Return the figures, by name.

        Args:
            results: For each image, three rows that count each class's right, true and predicted pixels.
        """
        right, true, predicted = np.sum(results, axis=0)
        if not true.any():  # Cityscapes' test split has no labels
            return {}
        unions = true + predicted - right
        class_ious = {}
        for label in np.flatnonzero(unions):
            name = self.dataset_meta["classes"][label]
            class_ious[f"class/{name}"] = float(100 * right[label] / unions[label])

        figures = dict(
            mIoU=float(np.mean(list(class_ious.values()))),
            aAcc=float(100 * right.sum() / true.sum()),
        )
        if len(results) > 1:
            figures["mIoU_stderr"] = _standard_error(np.array(results))
        if self.per_class:
            figures.update(class_ious)
        return figures


def _pixel_counts(truth: np.ndarray, prediction: np.ndarray, class_count: int) -> np.ndarray:
    """Return three rows that count each class's right, true and predicted pixels. Ignored pixels are left out."""
    pair_codes = truth * class_count + prediction
    pair_counts = np.bincount(pair_codes.ravel(), minlength=(IGNORE + 1) * class_count)
    confusion = pair_counts.reshape(-1, class_count)[:class_count]
    return np.stack([confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)])


def _standard_error(counts: np.ndarray) -> float:
    """Return the standard error of the mean IoU, from the pixel counts of all the images."""
    _, block_starts = np.unique(blocks_of(len(counts)), return_index=True)
    counts_by_block = np.add.reduceat(counts, block_starts)
    counts_without_block = counts_by_block.sum(axis=0) - counts_by_block
    right, true, predicted = counts_without_block.transpose(1, 0, 2)  # each is blocks x classes
    unions = true + predicted - right
    iou_sums = (right / unions.clip(min=1)).sum(axis=1)
    class_counts = (unions > 0).sum(axis=1)
    return jackknife(100 * iou_sums / class_counts.clip(min=1))
