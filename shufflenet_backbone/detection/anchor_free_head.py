"""Heads that predict one box for each cell, and learn which cells should answer for each object."""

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
FIRST_SCORE = 0.01  # every class starts at this score, so that the background does not swamp the first steps


class CellHead(AnchoredHead, BaseDenseHead):
    """The layers and the loss that the anchor-free heads share. A subclass says how a box is coded.

    Each cell has a square, relative to which its box is coded. Unlike anchors, the squares play no part in assigning
    objects to cells. A class's score is trained to equal the IoU of the cell's box with its object.

    Args:
        num_classes: The number of classes.
        channels: The width of the neck's maps, and of the head's own layers.
        train_cfg: Its ``assigner`` is the config of a ``DynamicSoftLabelAssigner``.
        test_cfg: The settings of decoding: ``score_thr``, ``nms_pre``, ``nms`` and ``max_per_img``.
        depth: The number of separable convolutions on each level.
        balance: At 0, every assigned cell weighs the same in the loss. At 1, every class in a batch does.
        squares: The generator of the cells' squares.
        code_size: How many numbers describe one box.
        leaky: Whether the activations are leaky ReLUs.
    """

    cells_per_side: int  # the side of a square, in cells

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
        self.num_classes = num_classes
        self.cls_out_channels = num_classes
        self.balance = balance
        self.prior_generator = squares
        self.code_size = code_size
        self.test_cfg = test_cfg
        self.assigner = TASK_UTILS.build(train_cfg["assigner"])
        self.loss_cls = QualityFocalLoss()
        self.loss_bbox = GIoULoss(loss_weight=2.0)

        levels = range(squares.num_levels)
        first_logit = -math.log(1 / FIRST_SCORE - 1)
        self.towers = nn.ModuleList(_tower(channels, depth, leaky) for _ in levels)
        self.cls_convs = nn.ModuleList(_output_layer(channels, num_classes, bias=first_logit) for _ in levels)
        self.reg_convs = nn.ModuleList(_output_layer(channels, code_size, bias=0.0) for _ in levels)

    def boxes_from(self, squares: Tensor, codes: Tensor) -> Tensor:
        """Decode boxes into their corners.

        Args:
            squares: The corners of each cell's square.
            codes: A row of ``code_size`` predicted numbers for each square.
        """
        raise NotImplementedError

    def box_losses(self, squares: Tensor, codes: Tensor, true_boxes: Tensor, shares: Tensor) -> dict[str, Tensor]:
        """Return the losses of the boxes, by name. Each argument has a row for each cell that has an object.

        Args:
            squares: The corners of the cell's square.
            codes: What the cell predicted.
            true_boxes: The corners of the cell's object.
            shares: The cell's share of the loss.
        """
        boxes = self.boxes_from(squares, codes)
        corner_weights = shares[:, None].expand(-1, 4)
        return dict(loss_bbox=self.loss_bbox(boxes, true_boxes, corner_weights, avg_factor=1))

    def cells_of(self, squares: Tensor) -> tuple[Tensor, Tensor]:
        """Return the centre of each of the squares, and the stride of its level."""
        centres = (squares[:, :2] + squares[:, 2:]) / 2
        sides = squares[:, 2:3] - squares[:, :1]
        return centres, sides / self.cells_per_side

    def forward(self, levels: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        """Return each level's map of class logits, and each level's map of box codes."""
        features = [tower(level) for tower, level in zip(self.towers, levels, strict=True)]
        logits = [conv(level) for conv, level in zip(self.cls_convs, features, strict=True)]
        codes = [conv(level) for conv, level in zip(self.reg_convs, features, strict=True)]
        return logits, codes

    def loss_by_feat(
        self,
        cls_scores: list[Tensor],
        bbox_preds: list[Tensor],
        batch_gt_instances: list[InstanceData],
        batch_img_metas: list[dict[str, object]],
        batch_gt_instances_ignore: list[InstanceData | None] | None = None,
    ) -> dict[str, Tensor]:
        """Return the losses of a batch, by name. The arguments are those of MMDet's dense heads."""
        logits = by_anchor(cls_scores, self.num_classes)
        image_count = len(logits)
        squares = self.anchors_for(cls_scores)
        codes = by_anchor(bbox_preds, self.code_size).flatten(0, 1)
        batch_squares = squares.repeat(image_count, 1)
        boxes = self.boxes_from(batch_squares, codes.detach()).view(image_count, -1, 4)
        labels, ious, true_boxes = self._assign(logits, boxes, squares, batch_gt_instances)
        positive = labels < self.num_classes

        crowds = [crowd for crowd in batch_gt_instances_ignore or [] if crowd is not None]
        if crowds:
            in_a_crowd = in_crowds(squares, crowds).flatten()
            weights = (positive | ~in_a_crowd).float()
        else:
            weights = torch.ones_like(ious)
        # A rare class, or one so small that few cells answer for it, would otherwise be learnt last.
        cells_of_same_class = torch.bincount(labels)[labels[positive]]
        rarity = cells_of_same_class.float() ** -self.balance
        weights[positive] = rarity / rarity.mean()

        weighted_ious = weights * ious
        total_weight = weighted_ious.sum()
        all_reduce(total_weight, "mean")
        total_weight = total_weight.clamp(min=1)
        shares = weighted_ious[positive] / total_weight

        class_loss = self.loss_cls(logits.flatten(0, 1), (labels, ious), weights, avg_factor=total_weight)
        box_losses = self.box_losses(batch_squares[positive], codes[positive], true_boxes[positive], shares)
        return dict(loss_cls=class_loss, **box_losses)

    def _assign(
        self, logits: Tensor, boxes: Tensor, squares: Tensor, truths: list[InstanceData]
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return, for every cell of the batch, its label, its box's IoU with its object, and that object's box."""
        device = boxes.device
        cells = torch.cat(self.cells_of(squares), dim=1)
        true_boxes = torch.cat([get_box_tensor(truth.bboxes) for truth in truths]).to(device)
        true_labels = torch.cat([truth.labels for truth in truths]).to(device)
        objects_per_image = torch.tensor([len(truth) for truth in truths])
        image_of_object = torch.repeat_interleave(objects_per_image).to(device)
        assigned, ious = assign_cells(self.assigner, logits, boxes, cells, true_boxes, true_labels, image_of_object)

        # A cell with no object points one past the last, so add a row for the background there.
        true_labels = functional.pad(true_labels, (0, 1), value=self.num_classes)
        true_boxes = functional.pad(true_boxes, (0, 0, 0, 1))
        assigned = assigned.flatten()
        return true_labels[assigned], ious.flatten(), true_boxes[assigned]


@MODELS.register_module()
class PerCellHead(DeltaCodedHead, CellHead):
    """An anchor-free head that codes a box as SSD does: by its centre and its log size, relative to the cell's square.

    ``CellHead`` explains the arguments. The detector supplies ``channels``, ``train_cfg`` and ``test_cfg``.
    """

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
        sides = [CELLS_PER_SIDE * stride for stride in STRIDES]
        squares = ListedAnchors(STRIDES, [[(side, side)] for side in sides])
        super().__init__(num_classes, channels, train_cfg, test_cfg, depth, balance, squares, code_size=4)
        self.bbox_coder = DeltaXYWHBBoxCoder(target_stds=(0.25, 0.25, 0.25, 0.25))

    def boxes_from(self, squares: Tensor, codes: Tensor) -> Tensor:
        return self.bbox_coder.decode(squares, codes)


def _tower(channels: int, depth: int, leaky: bool) -> nn.Sequential:
    layers = [separable(channels, leaky=leaky) for _ in range(depth)]
    return nn.Sequential(*layers)


def _output_layer(in_channels: int, out_channels: int, bias: float) -> nn.Conv2d:
    layer = nn.Conv2d(in_channels, out_channels, 1)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias = nn.Parameter(torch.full((out_channels,), bias))
    return layer
