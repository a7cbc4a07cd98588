"""MMDet's ``DynamicSoftLabelAssigner`` for a whole batch at once. Its own loops over images and objects in Python."""

import math

import torch
from mmdet.models.task_modules import DynamicSoftLabelAssigner
from torch import Tensor
from torch.nn import functional

from ..errors import check_choice
from .overlaps import edges_of, overlaps_of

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

    def over_each_image(values: Tensor, reduction: str, start: float) -> Tensor:
        """From objects x cells to images x cells."""
        result = values.new_full(logits.shape[:2], start)
        return result.scatter_reduce_(0, images[:, None].expand_as(values), values, reduction)

    inside = (edges[0] < x) & (edges[1] < y) & (x < edges[2]) & (y < edges[3])
    in_some_object = over_each_image(inside.int(), "sum", 0)[images] > 0
    overlaps = overlaps_of(edges, edges_of(boxes)[:, images]) * in_some_object

    as_background = logits.sigmoid().square_().mul_(functional.softplus(logits))  # the same loss, for a quality of 0
    cost = as_background.sum(2)[images] - as_background[images, :, labels]
    cost += _quality_focal(logits[images, :, labels], overlaps) - settings.iou_weight * (overlaps + 1e-7).log()
    distance = torch.hypot((edges[0] + edges[2]) / 2 - x, (edges[1] + edges[3]) / 2 - y) / stride
    cost += (math.log(10) * (distance.clamp(max=FARTHEST) - settings.soft_center_radius)).exp()
    cost.masked_fill_(~in_some_object, torch.inf)

    most = min(settings.topk, len(cells))
    wanted = torch.arange(most, device=cost.device) < overlaps.topk(most).values.sum(1, True).int().clamp(1)
    claims = torch.zeros_like(inside).scatter_(1, cost.topk(most, largest=False).indices, wanted) & in_some_object
    bidding = claims | (over_each_image(claims.int(), "sum", 0)[images] > 1)  # a contested cell is open to all
    winning = bidding & (cost == over_each_image(cost.masked_fill(~bidding, torch.inf), "amin", torch.inf)[images])
    numbers = torch.arange(nothing, device=cost.device)[:, None]
    winners = over_each_image(torch.where(winning, numbers, nothing), "amin", nothing)
    return winners, functional.pad(overlaps, (0, 0, 0, 1)).gather(0, winners)


def _quality_focal(logits: Tensor, quality: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return entropy * (quality - logits.sigmoid()).square()
