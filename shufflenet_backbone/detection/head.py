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
    """SSD's head, which matches anchors and mines negatives for a whole batch at once.

    It takes all the arguments of MMDet's ``SSDHead``. These are the ones that matter here.

    Args:
        num_classes: The number of classes, without the background.
        in_channels: The width of each level. The detector supplies them.
        anchor_generator: The config of the anchors, such as a ``ListedAnchors``.
        bbox_coder: The config of a ``DeltaXYWHBBoxCoder``.
        train_cfg: It has ``neg_pos_ratio``, ``smoothl1_beta``, and an ``assigner`` with ``pos_iou_thr`` and
            ``neg_iou_thr``. The detector supplies it.
        test_cfg: The settings of decoding. The detector supplies them.
    """

    loss_cls = None  # SSDHead's own prediction looks this up, and never sets it

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict[str, object]],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        """Return the losses of a batch, by name. The arguments are those of MMDet's dense heads."""
        logits = by_anchor(cls_scores, self.cls_out_channels)
        deltas = by_anchor(bbox_preds, 4)
        anchors = self.anchors_for(cls_scores)
        assigner = self.train_cfg["assigner"]
        crowds = [crowd for crowd in batch_gt_instances_ignore or [] if crowd is not None]
        matches = match_anchors(anchors, batch_gt_instances, crowds, assigner["pos_iou_thr"], assigner["neg_iou_thr"])
        positive_count = matches.positive.sum().clamp(min=1)

        background = self.num_classes
        labels = torch.where(matches.positive, matches.labels, background)
        class_losses = functional.cross_entropy(logits.flatten(0, 1), labels.flatten(), reduction="none")
        class_losses = class_losses.view_as(labels)
        hard_negative = mine_negatives(class_losses, matches, self.train_cfg["neg_pos_ratio"])
        is_counted = matches.positive | hard_negative

        # An anchor with no object gets itself as its target. That is masked out below, but it has to be finite.
        target_boxes = torch.where(matches.positive[..., None], matches.boxes, anchors)
        target_deltas = self.bbox_coder.encode(anchors.expand_as(target_boxes), target_boxes)
        beta = self.train_cfg["smoothl1_beta"]
        box_losses = functional.smooth_l1_loss(deltas, target_deltas, reduction="none", beta=beta)
        return dict(
            loss_cls=(class_losses * is_counted).sum() / positive_count,
            loss_bbox=(box_losses.sum(dim=2) * matches.positive).sum() / positive_count,
        )
