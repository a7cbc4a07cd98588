"""MMDet's SSD head, with a batched loss and quicker decoding."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmdet.models import SSDHead
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional
from torchvision.ops import batched_nms

from .loss import match_anchors, mine_negatives
from .result import Boxes


@MODELS.register_module()
class SSDLiteHead(SSDHead):
    loss_cls = None  # SSDHead's own prediction looks this up, and never sets it

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self._anchors: tuple[object, Tensor] = None, torch.empty(0)

    def anchors_for(self, maps: Sequence[Tensor]) -> Tensor:
        sizes, device = [tuple(level.shape[2:]) for level in maps], maps[0].device
        key, anchors = self._anchors
        if key != (sizes, device):
            anchors = torch.cat(self.prior_generator.grid_priors(sizes, device=device))
            self._anchors = (sizes, device), anchors
        return anchors

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict[str, Any]],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        logits, deltas = _by_anchor(cls_scores, self.cls_out_channels), _by_anchor(bbox_preds, 4)
        anchors, assigner = self.anchors_for(cls_scores), self.train_cfg["assigner"]
        crowds = [crowd for crowd in batch_gt_instances_ignore or [] if crowd is not None]
        matches = match_anchors(anchors, batch_gt_instances, crowds, assigner["pos_iou_thr"], assigner["neg_iou_thr"])
        positives = matches.positive.sum().clamp(1)

        labels = torch.where(matches.positive, matches.labels, self.num_classes)
        losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none").view_as(labels)
        counted = matches.positive | mine_negatives(losses, matches, self.train_cfg["neg_pos_ratio"])

        wanted = torch.where(matches.positive[..., None], matches.boxes, anchors)
        targets = self.bbox_coder.encode(anchors.expand_as(wanted), wanted)
        errors = functional.smooth_l1_loss(deltas, targets, reduction="none", beta=self.train_cfg["smoothl1_beta"])
        return dict(
            loss_cls=(losses * counted).sum() / positives,
            loss_bbox=(errors.sum(2) * matches.positive).sum() / positives,
        )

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
        all_scores, all_deltas = (logits.softmax(1)[:, :-1].cpu().numpy(), _by_value(bbox_preds, 4).cpu().numpy())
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


def _by_anchor(maps: Sequence[Tensor], values: int) -> Tensor:
    """Images x anchors x values, in FP32."""
    return torch.cat([level.permute(0, 2, 3, 1).reshape(len(level), -1, values) for level in maps], 1).float()


def _by_value(maps: Sequence[Tensor], values: int) -> Tensor:
    return _by_anchor(maps, values).transpose(1, 2).contiguous()
