"""MMDet's SSD head, with a batched loss."""

import torch
from mmdet.models import SSDHead
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional

from .decoding import DeltaCodedHead, by_anchor
from .matching import match_anchors, mine_negatives


@MODELS.register_module()
class SSDLiteHead(DeltaCodedHead, SSDHead):
    """SSD's head, which matches anchors and mines negatives for a whole batch at once."""

    loss_cls = None  # SSDHead's own prediction looks this up, and never sets it

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict[str, object]],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        logits, deltas = by_anchor(cls_scores, self.cls_out_channels), by_anchor(bbox_preds, 4)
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
