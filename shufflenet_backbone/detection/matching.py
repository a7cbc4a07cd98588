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
    """For each image and anchor, whether it is taught as an object or as background, and which object."""

    positive: Tensor  # images x anchors
    negative: Tensor
    labels: Tensor  # of each anchor's box; meaningless where it is not positive
    boxes: Tensor


def match_anchors(
    anchors: Tensor, truths: list[InstanceData], crowds: list[InstanceData], positive_iou: float, negative_iou: float
) -> Matches:
    """MMDet's ``MaxIoUAssigner``: by overlap, and each box also takes its best anchor."""
    boxes = _padded([get_box_tensor(truth.bboxes) for truth in truths]).to(anchors.device)
    labels = _padded([truth.labels for truth in truths]).to(anchors.device)
    edges, overlap = edges_of(anchors), anchors.new_full((len(boxes), len(anchors)), -1)
    matched, bests = torch.zeros_like(overlap, dtype=torch.long), []
    for part in blocks(boxes.shape[1], overlap.numel()):
        overlaps = overlaps_of(edges_of(boxes[:, part])[..., None], edges)  # images x boxes x anchors
        most, closest = overlaps.max(1)
        overlap, matched = overlap.maximum(most), torch.where(most > overlap, closest + part.start, matched)
        bests.append(overlaps.max(2))

    best_overlap, best_anchor = (torch.cat(column, 1) for column in zip(*bests, strict=True))
    claims = torch.where(best_overlap > 0, torch.arange(boxes.shape[1], device=boxes.device), -1)
    claimed = torch.full_like(matched, -1).scatter_reduce_(1, best_anchor, claims, "amax")  # the last box wins
    matched = torch.where(claimed >= 0, claimed, matched)
    positive = (overlap >= positive_iou) | (claimed >= 0)

    negative = (overlap < negative_iou) & ~positive
    if any(len(crowd) for crowd in crowds):
        negative &= ~in_crowds(anchors, crowds)
    return Matches(positive, negative, labels.gather(1, matched), boxes.take_along_dim(matched[..., None], 1))


def in_crowds(anchors: Tensor, crowds: list[InstanceData]) -> Tensor:
    """Images x anchors."""
    regions = _padded([get_box_tensor(crowd.bboxes) for crowd in crowds]).to(anchors.device)
    edges, covered = edges_of(anchors), anchors.new_zeros(len(regions), len(anchors))
    for part in blocks(regions.shape[1], covered.numel()):
        covered = covered.maximum(intersections(edges_of(regions[:, part])[..., None], edges).amax(1))
    return covered > CROWD_COVER * areas(edges)


def mine_negatives(losses: Tensor, matches: Matches, ratio: int) -> Tensor:
    """The hardest negatives, ``ratio`` for each positive. An image with no box counts as having one."""
    ranks = losses.detach().masked_fill(~matches.negative, -1).argsort(1, descending=True)
    wanted = torch.arange(losses.shape[1], device=losses.device) < ratio * matches.positive.sum(1, True).clamp(1)
    return torch.zeros_like(wanted).scatter_(1, ranks, wanted) & matches.negative


def _padded(tensors: list[Tensor]) -> Tensor:
    """Pad with zeros, to one row at least. A box of zeros overlaps nothing."""
    spare = tensors[0].new_zeros(1, *tensors[0].shape[1:])
    return pad_sequence([*tensors, spare], batch_first=True)[:-1]
