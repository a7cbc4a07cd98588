"""MMDet's ``DynamicSoftLabelAssigner`` for a whole batch at once. Its own loops over images and objects in Python."""

import math

import torch
from mmdet.models.task_modules import DynamicSoftLabelAssigner
from torch import Tensor
from torch.nn import functional

from ..errors import check_choice
from .overlaps import blocks, edges_of, overlaps_of

FARTHEST = 30  # cells; the cost of distance is ten to that power, and must stay finite


@torch.no_grad()
def assign_cells(
    settings: DynamicSoftLabelAssigner,
    logits: Tensor,
    boxes: Tensor,
    cells: Tensor,
    objects: Tensor,
    labels: Tensor,
    images: Tensor,
) -> tuple[Tensor, Tensor]:
    """Each object takes the cells that already predict it best, and more of them the better they do.

    Args:
        logits: Images x cells x classes.
        boxes: Images x cells x 4, as predicted.
        cells: Each one's centre, and then its stride.
        objects: The true boxes of all the images, with their ``labels`` and the numbers of their ``images``.

    Returns:
        For each image and cell, the number of its object, or one past the last; and their overlap, or 0.
    """
    check_choice("the assigner's type", type(settings).__name__, ["DynamicSoftLabelAssigner"])
    nothing, edges, (x, y, stride) = len(objects), edges_of(objects)[..., None], cells.T[:3].contiguous()
    parts, predicted, shape = blocks(len(objects), len(cells)), edges_of(boxes), logits.shape[:2]

    covering = logits.new_zeros(shape, dtype=torch.int32)
    for part in parts:
        left, top, right, bottom = edges[:, part]
        covering.index_add_(0, images[part], ((left < x) & (top < y) & (x < right) & (y < bottom)).int())
    as_background = logits.sigmoid().square_().mul_(functional.softplus(logits))  # the same loss, for a quality of 0
    all_as_background, most = as_background.sum(2), min(settings.topk, len(cells))

    claim_counts, least_cost = torch.zeros_like(covering), logits.new_full(shape, torch.inf)
    claimants, cheapest = logits.new_full((2, *shape), nothing, dtype=torch.long)
    for part in parts:
        own, image, label = edges[:, part], images[part], labels[part]
        in_some_object = covering[image] > 0
        overlaps = overlaps_of(own, predicted[:, image]) * in_some_object
        cost = all_as_background[image] - as_background[image, :, label]
        cost += _quality_focal(logits[image, :, label], overlaps) - settings.iou_weight * (overlaps + 1e-7).log()
        distance = torch.hypot((own[0] + own[2]) / 2 - x, (own[1] + own[3]) / 2 - y) / stride
        cost += (math.log(10) * (distance.clamp(max=FARTHEST) - settings.soft_center_radius)).exp()
        cost.masked_fill_(~in_some_object, torch.inf)

        wanted = torch.arange(most, device=cost.device) < overlaps.topk(most).values.sum(1, True).int().clamp(1)
        claims = torch.zeros_like(in_some_object).scatter_(1, cost.topk(most, largest=False).indices, wanted)
        claims &= in_some_object
        numbers, rows = torch.arange(nothing, device=cost.device)[part, None], image[:, None].expand_as(cost)
        claim_counts.index_add_(0, image, claims.int())
        claimants.scatter_reduce_(0, rows, torch.where(claims, numbers, nothing), "amin")
        lowered = least_cost.scatter_reduce(0, rows, cost, "amin")
        cheapest.masked_fill_(lowered < least_cost, nothing)
        cheapest.scatter_reduce_(0, rows, torch.where(cost == lowered[image], numbers, nothing), "amin")
        least_cost = lowered

    winners = torch.where(claim_counts > 1, cheapest, claimants)  # a contested cell is open to all
    won = edges_of(functional.pad(objects, (0, 0, 0, 1))[winners])
    return winners, torch.where(winners < nothing, overlaps_of(won, predicted), 0)


def _quality_focal(logits: Tensor, quality: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return entropy * (quality - logits.sigmoid()).square()
