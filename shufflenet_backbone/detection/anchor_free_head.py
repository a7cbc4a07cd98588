"""Heads that predict one box a cell, and learn which cells should answer for each object."""

import math
from collections.abc import Sequence

import torch
from mmdet.models.dense_heads.base_dense_head import BaseDenseHead
from mmdet.models.losses import GIoULoss, QualityFocalLoss
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from mmdet.structures.bbox import get_box_tensor
from mmengine import ConfigDict
from mmengine.dist import all_reduce
from mmengine.registry import MODELS, TASK_UTILS
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn import functional

from .anchors import CELLS_PER_SIDE, ListedAnchors
from .assignment import assign_cells
from .decoding import AnchoredHead, DeltaCodedHead, by_anchor
from .matching import in_crowds
from .neck import separable

STRIDES = (8, 16, 32)
FIRST_SCORE = 0.01  # of every class at the start, so that the background does not swamp the first steps


class CellHead(AnchoredHead, BaseDenseHead):
    """A box is coded relative to a square at its cell, but the squares play no part in assignment. A class's score is
    trained to be its box's IoU.

    Args:
        balance: From 0, where every assigned cell weighs the same, to 1, where every class in a batch does.
        code_size: The numbers that describe one box.
    """

    cells_per_side: int  # of a square

    def __init__(
        self,
        num_classes: int,
        channels: int,
        train_cfg: ConfigDict,
        test_cfg: ConfigDict,
        depth: int,
        balance: float,
        squares: ListedAnchors,
        code_size: int,
        leaky: bool = False,
    ) -> None:
        super().__init__()
        self.balance, self.prior_generator, self.code_size = balance, squares, code_size
        self.num_classes = self.cls_out_channels = num_classes
        self.test_cfg, self.assigner = test_cfg, TASK_UTILS.build(train_cfg["assigner"])
        self.loss_cls, self.loss_bbox = QualityFocalLoss(), GIoULoss(loss_weight=2.0)
        levels, first_logit = squares.strides, -math.log(1 / FIRST_SCORE - 1)
        self.towers = nn.ModuleList(
            nn.Sequential(*(separable(channels, leaky=leaky) for _ in range(depth))) for _ in levels
        )
        self.cls_convs = nn.ModuleList(_last_layer(channels, num_classes, first_logit) for _ in levels)
        self.reg_convs = nn.ModuleList(_last_layer(channels, code_size, 0) for _ in levels)

    def boxes_from(self, squares: Tensor, codes: Tensor) -> Tensor:
        """The corners that each row of codes gives for its square."""
        raise NotImplementedError

    def box_losses(self, squares: Tensor, codes: Tensor, truths: Tensor, shares: Tensor) -> dict[str, Tensor]:
        """Those of the assigned cells, given their true boxes and their shares of the loss."""
        return dict(loss_bbox=self.loss_bbox(self.boxes_from(squares, codes), truths, shares[:, None].expand(-1, 4), 1))

    def cells_of(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        """The centre of each square, and the stride of its level."""
        return (squares[:, :2] + squares[:, 2:]) / 2, (squares[:, 2:3] - squares[:, :1]) / self.cells_per_side

    def forward(self, levels: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        features = [tower(level) for tower, level in zip(self.towers, levels, strict=True)]
        scores, boxes = (
            [conv(level) for conv, level in zip(convs, features, strict=True)]
            for convs in (self.cls_convs, self.reg_convs)
        )
        return scores, boxes

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict[str, object]],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        logits, squares = by_anchor(cls_scores, self.num_classes), self.anchors_for(cls_scores)
        codes, all_squares = by_anchor(bbox_preds, self.code_size).flatten(0, 1), squares.repeat(len(logits), 1)
        boxes = self.boxes_from(all_squares, codes.detach()).view(len(logits), -1, 4)
        labels, overlaps, targets = self._assign(logits, boxes, squares, batch_gt_instances)

        positive = labels < self.num_classes
        weights = torch.ones_like(overlaps)
        if crowds := [crowd for crowd in batch_gt_instances_ignore or [] if crowd is not None]:
            weights = (positive | ~in_crowds(squares, crowds).flatten()).float()
        # A rare class, or one so small that few cells answer for it, would otherwise be learnt last.
        rarity = torch.bincount(labels)[labels[positive]].float() ** -self.balance
        weights[positive] = rarity / rarity.mean()
        quality = (weights * overlaps).sum()
        all_reduce(quality, "mean")
        total = quality.clamp(1)
        shares = (weights * overlaps)[positive] / total
        return dict(
            loss_cls=self.loss_cls(logits.flatten(0, 1), (labels, overlaps), weights, avg_factor=total),
            **self.box_losses(all_squares[positive], codes[positive], targets[positive], shares),
        )

    def _assign(self, logits: Tensor, boxes: Tensor, squares: Tensor, truths: list[InstanceData]) -> list[Tensor]:
        """For the cells of all the images: the label, the box's overlap with the object, and the object's box."""
        cells = torch.cat(self.cells_of(squares), 1)
        objects = torch.cat([get_box_tensor(truth.bboxes) for truth in truths]).to(boxes.device)
        labels = torch.cat([truth.labels for truth in truths]).to(boxes.device)
        images = torch.repeat_interleave(torch.tensor([len(truth) for truth in truths])).to(boxes.device)
        winners, overlaps = assign_cells(self.assigner, logits, boxes, cells, objects, labels, images)
        labels, objects = functional.pad(labels, (0, 1), value=self.num_classes), functional.pad(objects, (0, 0, 0, 1))
        return [part.flatten(0, 1) for part in (labels[winners], overlaps, objects[winners])]


@MODELS.register_module()
class PerCellHead(DeltaCodedHead, CellHead):
    """A box is a centre and a log size from a square around its cell. That is SSD's coding, so the two decode alike."""

    cells_per_side = CELLS_PER_SIDE

    def __init__(
        self,
        num_classes: int,
        channels: int,
        train_cfg: ConfigDict,
        test_cfg: ConfigDict,
        depth: int = 2,
        balance: float = 0.0,
    ) -> None:
        squares = ListedAnchors(STRIDES, [[(CELLS_PER_SIDE * stride,) * 2] for stride in STRIDES])
        super().__init__(num_classes, channels, train_cfg, test_cfg, depth, balance, squares, code_size=4)
        self.bbox_coder = DeltaXYWHBBoxCoder(target_stds=(0.25, 0.25, 0.25, 0.25))

    def boxes_from(self, squares: Tensor, codes: Tensor) -> Tensor:
        return self.bbox_coder.decode(squares, codes)


def _last_layer(channels: int, outputs: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(channels, outputs, 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.full((outputs,), float(bias)))
    return layer
