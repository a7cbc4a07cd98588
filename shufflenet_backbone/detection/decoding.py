"""From a head's maps to boxes, for both detectors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import batched_nms

from .result import Boxes


class BoxDecoder:
    """For a head that gives class logits and offsets from reference boxes, in MMDet's delta coding."""

    prior_generator: Any
    bbox_coder: Any
    test_cfg: Any
    num_classes: int
    cls_out_channels: int  # with one for background, scores are a softmax; without, each is a sigmoid
    _anchors: tuple[object, Tensor] = None, torch.empty(0)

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
        """Boxes for each image, scaled from the network's ``input_shape`` to the image's own."""
        settings, anchors = self.test_cfg, self.anchors_for(cls_scores).cpu().numpy()
        # With classes as rows, the softmax runs along whole vectors of anchors.
        logits = _by_value(cls_scores, self.cls_out_channels)
        probabilities = logits.softmax(1)[:, :-1] if self.cls_out_channels > self.num_classes else logits.sigmoid()
        all_scores, all_deltas = (probabilities.cpu().numpy(), _by_value(bbox_preds, 4).cpu().numpy())
        results = []
        for scores, deltas, shape in zip(all_scores, all_deltas, shapes, strict=True):
            scores = scores.ravel()
            found = np.flatnonzero(scores > settings["score_thr"])
            if len(found) > settings["nms_pre"]:
                found = found[np.argpartition(-scores[found], settings["nms_pre"])[: settings["nms_pre"]]]
            labels, places = np.divmod(found, len(anchors))
            scores, corners = scores[found], self._shifted(deltas[:, places].T, anchors[places])
            boxes = (corners / input_shape[::-1]).clip(0, 1).reshape(-1, 4) * (shape[::-1] * 2)
            candidates = Boxes(boxes.astype(np.float32), scores, labels).take((boxes[:, 2:] > boxes[:, :2]).all(1))
            kept = batched_nms(*map(torch.from_numpy, candidates), settings["nms"]["iou_threshold"])
            results.append(candidates.take(kept[: settings["max_per_img"]].numpy()))
        return results

    def _shifted(self, deltas: np.ndarray, anchors: np.ndarray) -> np.ndarray:
        """The box coder's decoding in NumPy, where a handful of boxes costs a tenth as much."""
        deltas, sizes = deltas * self.bbox_coder.stds + self.bbox_coder.means, anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + sizes * (0.5 + deltas[:, :2])
        limit = np.log(1000 / 16)  # MMDet's
        halves = sizes * np.exp(deltas[:, 2:].clip(-limit, limit)) / 2
        return np.stack([centres - halves, centres + halves], 1)


def by_anchor(maps: Sequence[Tensor], values: int) -> Tensor:
    """Images x anchors x values, in FP32."""
    return torch.cat([level.permute(0, 2, 3, 1).reshape(len(level), -1, values) for level in maps], 1).float()


def _by_value(maps: Sequence[Tensor], values: int) -> Tensor:
    return by_anchor(maps, values).transpose(1, 2).contiguous()
