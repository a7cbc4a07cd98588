"""SSD's matching of anchors and mining of negatives, for a whole batch at once."""

from typing import NamedTuple

import torch
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from .overlaps import areas, blocks, edges_of, intersections, overlaps_of

CROWD_COVER = 0.5  # an anchor with more than this share inside a crowd is not taught as background


class Matches(NamedTuple):
    """What each anchor of each image is taught. Every tensor's first axes are images x anchors."""

    positive: Tensor  # whether it is taught an object
    negative: Tensor  # whether it may be taught the background
    labels: Tensor  # its object's label, which means nothing unless it is positive
    boxes: Tensor  # its object's corners, likewise


def match_anchors(
    anchors: Tensor, truths: list[InstanceData], crowds: list[InstanceData], positive_iou: float, negative_iou: float
) -> Matches:
    """Match anchors to objects as MMDet's ``MaxIoUAssigner`` does.

    Each anchor takes the object that it overlaps most. Each object also claims its best anchor, however poor that is.

    Args:
        anchors: The corners of the anchors, which are the same for every image.
        truths: Each image's objects.
        crowds: Each image's crowds, or an empty list.
        positive_iou: An anchor with at least this IoU is taught its object.
        negative_iou: An anchor with less than this IoU may be taught the background.
    """
    boxes = _padded([get_box_tensor(truth.bboxes) for truth in truths]).to(anchors.device)
    labels = _padded([truth.labels for truth in truths]).to(anchors.device)
    image_count, box_count = boxes.shape[:2]
    anchor_edges = edges_of(anchors)

    anchor_ious = anchors.new_full((image_count, len(anchors)), -1)  # each anchor's IoU with its best box
    matched_box = torch.zeros_like(anchor_ious, dtype=torch.long)
    best_of_boxes = []
    for block in blocks(box_count, anchor_ious.numel()):
        ious = overlaps_of(edges_of(boxes[:, block])[..., None], anchor_edges)  # images x boxes x anchors
        block_ious, block_box = ious.max(dim=1)
        matched_box = torch.where(block_ious > anchor_ious, block_box + block.start, matched_box)
        anchor_ious = anchor_ious.maximum(block_ious)
        best_of_boxes.append(ious.max(dim=2))
    box_ious = torch.cat([best.values for best in best_of_boxes], dim=1)
    best_anchor = torch.cat([best.indices for best in best_of_boxes], dim=1)

    # If several boxes claim one anchor, the last of them wins. -1 stands for no claim.
    claimants = torch.where(box_ious > 0, torch.arange(box_count, device=boxes.device), -1)
    claimed_by = torch.full_like(matched_box, -1).scatter_reduce_(1, best_anchor, claimants, "amax")
    is_claimed = claimed_by >= 0
    matched_box = torch.where(is_claimed, claimed_by, matched_box)

    positive = (anchor_ious >= positive_iou) | is_claimed
    negative = (anchor_ious < negative_iou) & ~positive
    if any(len(crowd) for crowd in crowds):
        negative &= ~in_crowds(anchors, crowds)
    return Matches(
        positive=positive,
        negative=negative,
        labels=labels.gather(1, matched_box),
        boxes=boxes.take_along_dim(matched_box[..., None], dim=1),
    )


def in_crowds(anchors: Tensor, crowds: list[InstanceData]) -> Tensor:
    """Return whether each anchor lies mostly inside one crowd, as images x anchors.

    Args:
        anchors: The corners of the anchors.
        crowds: Each image's crowds.
    """
    regions = _padded([get_box_tensor(crowd.bboxes) for crowd in crowds]).to(anchors.device)
    image_count, region_count = regions.shape[:2]
    anchor_edges = edges_of(anchors)
    covered_areas = anchors.new_zeros(image_count, len(anchors))
    for block in blocks(region_count, covered_areas.numel()):
        shared_areas = intersections(edges_of(regions[:, block])[..., None], anchor_edges)
        covered_areas = covered_areas.maximum(shared_areas.amax(dim=1))
    return covered_areas > CROWD_COVER * areas(anchor_edges)


def mine_negatives(losses: Tensor, matches: Matches, ratio: int) -> Tensor:
    """Return which anchors are each image's hardest negatives, as images x anchors.

    Args:
        losses: The classification loss of each anchor.
        matches: Which anchors are positive, and which negative.
        ratio: How many negatives to take for each positive. An image with no object counts as having one positive.
    """
    negative_losses = losses.detach().masked_fill(~matches.negative, -1)
    hardest_first = negative_losses.argsort(dim=1, descending=True)
    positive_counts = matches.positive.sum(dim=1, keepdim=True).clamp(min=1)
    ranks = torch.arange(losses.shape[1], device=losses.device)
    is_rank_taken = ranks < ratio * positive_counts
    is_taken = torch.zeros_like(is_rank_taken).scatter_(1, hardest_first, is_rank_taken)
    return is_taken & matches.negative


def _padded(tensors: list[Tensor]) -> Tensor:
    """Stack the tensors, padded with zeros to the longest and to one row at least. A box of zeros overlaps nothing."""
    one_row = tensors[0].new_zeros(1, *tensors[0].shape[1:])
    return pad_sequence([*tensors, one_row], batch_first=True)[:-1]
