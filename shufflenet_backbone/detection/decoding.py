"""From a head's maps to boxes, for both detectors."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import nms

from .result import Boxes

LARGEST_LOG_SCALE = math.log(1000 / 16)  # of a box's side over its anchor's, as in MMDet


class BoxDecoder:
    """For a head that gives class logits and offsets from reference boxes, in MMDet's delta coding."""

    prior_generator: Any
    bbox_coder: Any
    test_cfg: Any
    num_classes: int
    cls_out_channels: int
    _anchors: tuple[object, Tensor] = None, torch.empty(0)

    @property
    def has_background(self) -> bool:
        """Then scores are a softmax with background last; otherwise each is a sigmoid."""
        return self.cls_out_channels > self.num_classes

    def anchors_for(self, maps: Sequence[Tensor]) -> Tensor:
        sizes, device = [tuple(level.shape[2:]) for level in maps], maps[0].device
        key, anchors = self._anchors
        if key != (sizes, device):
            anchors = torch.cat(self.prior_generator.grid_priors(sizes, device=device))
            self._anchors = (sizes, device), anchors
        return anchors

    def decode(
        self,
        cls_scores: Sequence[Tensor],
        bbox_preds: Sequence[Tensor],
        input_shape: Sequence[int],
        shapes: Sequence[tuple[int, int]],
    ) -> list[Boxes]:
        """Boxes for each image, scaled from the network's ``input_shape`` to the image's own.

        It is in NumPy because PyTorch's threads would go on spinning on the cores that the kernels need next.
        """
        settings, anchors = self.test_cfg, self.anchors_for(cls_scores).numpy(force=True)
        levels = [[level.float().numpy(force=True) for level in maps] for maps in (cls_scores, bbox_preds)]
        results = []
        for image, shape in enumerate(shapes):
            places, logits, deltas = self._promising(*([level[image] for level in maps] for maps in levels))
            if self.has_background:
                odds = np.exp(logits - logits.max(1, keepdims=True))
                scores = (odds[:, :-1] / odds.sum(1, keepdims=True)).ravel()
            else:
                scores = np.exp(-np.logaddexp(0, -logits)).ravel()
            found = np.flatnonzero(scores > settings["score_thr"])
            if len(found) > settings["nms_pre"]:
                found = found[np.argpartition(-scores[found], settings["nms_pre"])[: settings["nms_pre"]]]
            rows, labels = np.divmod(found, self.num_classes)
            boxes = (self._shifted(deltas[rows], anchors[places[rows]]) / input_shape[::-1]).clip(0, 1).reshape(-1, 4)
            candidates = Boxes(boxes, scores[found], labels).take((boxes[:, 2:] > boxes[:, :2]).all(1))
            apart = candidates.boxes + 2 * candidates.labels[:, None]  # so that no two classes overlap
            kept = nms(
                *map(torch.from_numpy, (apart, candidates.scores.astype(float))), settings["nms"]["iou_threshold"]
            )
            best = candidates.take(kept.numpy()[: settings["max_per_img"]])
            results.append(best._replace(boxes=(best.boxes * (shape[::-1] * 2)).astype(np.float32)))
        return results

    def _promising(self, scores: list[np.ndarray], offsets: list[np.ndarray]) -> tuple[np.ndarray, ...]:
        """The numbers, logits and offsets of the few anchors that could pass the threshold.

        A class's probability is at most the sigmoid of its lead over background.
        """
        threshold = min(max(self.test_cfg["score_thr"], 1e-30), 1 - 1e-6)
        least_lead, parts, first = math.log(threshold / (1 - threshold)) - 1e-3, [], 0
        for logits, deltas in zip(scores, offsets, strict=True):
            each = len(deltas) // 4
            logits, deltas = logits.reshape(each, self.cls_out_channels, -1), deltas.reshape(each, 4, -1)
            background = logits[:, -1] if self.has_background else 0
            cells, own = np.nonzero((logits[:, : self.num_classes].max(1) - background > least_lead).T)
            parts.append((first + cells * each + own, logits[own, :, cells], deltas[own, :, cells]))
            first += each * logits.shape[2]
        return tuple(map(np.concatenate, zip(*parts, strict=True)))

    def _shifted(self, deltas: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """The box coder's decoding in NumPy, where a handful of boxes costs a tenth as much."""
        deltas, sizes = deltas * self.bbox_coder.stds + self.bbox_coder.means, anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + sizes * (0.5 + deltas[:, :2])
        halves = sizes * np.exp(deltas[:, 2:].clip(-LARGEST_LOG_SCALE, LARGEST_LOG_SCALE)) / 2
        return np.stack([centres - halves, centres + halves], 1)


def by_anchor(maps: Sequence[Tensor], values: int) -> Tensor:
    """Images x anchors x values, in FP32."""
    return torch.cat([level.permute(0, 2, 3, 1).reshape(len(level), -1, values) for level in maps], 1).float()
