"""MMDet's ``DynamicSoftLabelAssigner`` for a whole batch at once, with no Python loop for each image or object."""

import math

import torch
from mmdet.models.task_modules import DynamicSoftLabelAssigner
from torch import Tensor
from torch.nn import functional

from ..errors import check_choice
from .overlaps import blocks, edges_of, overlaps_of

FARTHEST = 30  # cells; the cost of a distance is ten to its power, and must stay finite


@torch.no_grad()
def assign_cells(
    assigner: DynamicSoftLabelAssigner,
    logits: Tensor,
    boxes: Tensor,
    cells: Tensor,
    true_boxes: Tensor,
    true_labels: Tensor,
    image_of_object: Tensor,
) -> tuple[Tensor, Tensor]:
    """Give each object the cells that already predict it best, and more of them the better they do.

    Only a cell whose centre is inside some object is a candidate. Each object claims its cheapest candidates. A cell
    that several objects claim goes to the object for which it is cheapest, even if that one did not claim it.

    Args:
        assigner: MMDet's assigner, of which only the settings are used.
        logits: The predicted logits, as images x cells x classes.
        boxes: The predicted corners, as images x cells x 4.
        cells: A row for each cell, with the x and y of its centre, and then its stride.
        true_boxes: The corners of the objects of all the images.
        true_labels: The label of each object.
        image_of_object: The index of each object's image.

    Returns:
        Two tensors of images x cells. The first has the index of the cell's object, or one past the last if it has
        none. The second has the IoU of the cell's box with that object, or 0.
    """
    check_choice("the assigner's type", type(assigner).__name__, ["DynamicSoftLabelAssigner"])
    no_object = len(true_boxes)
    object_indices = torch.arange(len(true_boxes), device=logits.device)
    object_edges = edges_of(true_boxes)[..., None]  # 4 x objects x 1, to broadcast over the cells
    predicted_edges = edges_of(boxes)
    cell_x, cell_y, strides = cells.T[:3].contiguous()
    object_blocks = blocks(len(true_boxes), len(cells))
    images_by_cells = logits.shape[:2]

    covering_objects = logits.new_zeros(images_by_cells, dtype=torch.int32)
    for block in object_blocks:
        left, top, right, bottom = object_edges[:, block]
        is_inside = (left < cell_x) & (top < cell_y) & (cell_x < right) & (cell_y < bottom)
        covering_objects.index_add_(0, image_of_object[block], is_inside.int())

    # This is the quality focal loss of each logit, for a quality of 0.
    background_costs = logits.sigmoid().square_().mul_(functional.softplus(logits))
    total_background_cost = background_costs.sum(dim=2)

    claim_counts = torch.zeros_like(covering_objects)
    first_claimant = logits.new_full(images_by_cells, no_object, dtype=torch.long)
    cheapest_object = torch.full_like(first_claimant, no_object)
    least_cost = logits.new_full(images_by_cells, torch.inf)
    for block in object_blocks:
        # The tables in this loop have a row for each of the block's objects, and a column for each cell.
        edges = object_edges[:, block]
        images = image_of_object[block]
        labels = true_labels[block]
        is_candidate = covering_objects[images] > 0
        ious = overlaps_of(edges, predicted_edges[:, images]) * is_candidate

        costs = total_background_cost[images] - background_costs[images, :, labels]  # of all the other classes
        costs += _quality_focal_loss(logits[images, :, labels], ious) - assigner.iou_weight * (ious + 1e-7).log()
        costs += _distance_costs(edges, cell_x, cell_y, strides, assigner.soft_center_radius)
        costs.masked_fill_(~is_candidate, torch.inf)

        claims = _claims(costs, ious, min(assigner.topk, len(cells)))
        claims &= is_candidate
        objects = object_indices[block, None]
        image_rows = images[:, None].expand_as(costs)
        claim_counts.index_add_(0, images, claims.int())
        first_claimant.scatter_reduce_(0, image_rows, torch.where(claims, objects, no_object), "amin")

        # Where this block has a cheaper object than the earlier blocks had, it replaces theirs.
        new_least_cost = least_cost.scatter_reduce(0, image_rows, costs, "amin")
        cheapest_object.masked_fill_(new_least_cost < least_cost, no_object)
        is_cheapest = costs == new_least_cost[images]
        cheapest_object.scatter_reduce_(0, image_rows, torch.where(is_cheapest, objects, no_object), "amin")
        least_cost = new_least_cost

    assigned = torch.where(claim_counts > 1, cheapest_object, first_claimant)
    with_empty_box = functional.pad(true_boxes, (0, 0, 0, 1))
    assigned_ious = overlaps_of(edges_of(with_empty_box[assigned]), predicted_edges)
    return assigned, torch.where(assigned < no_object, assigned_ious, 0)


def _quality_focal_loss(logits: Tensor, quality: Tensor) -> Tensor:
    entropy = functional.binary_cross_entropy_with_logits(logits, quality, reduction="none")
    return entropy * (quality - logits.sigmoid()).square()


def _distance_costs(edges: Tensor, cell_x: Tensor, cell_y: Tensor, strides: Tensor, radius: float) -> Tensor:
    """Return a cost that is 1 at ``radius`` cells from each object's centre, and ten times more with each cell."""
    left, top, right, bottom = edges
    distances = torch.hypot((left + right) / 2 - cell_x, (top + bottom) / 2 - cell_y) / strides
    exponents = distances.clamp(max=FARTHEST) - radius
    return (math.log(10) * exponents).exp()


def _claims(costs: Tensor, ious: Tensor, most_claims: int) -> Tensor:
    """Mark each object's cheapest cells. It claims as many as its best IoUs add up to, and at least one."""
    best_ious = ious.topk(most_claims).values
    cells_wanted = best_ious.sum(dim=1, keepdim=True).int().clamp(min=1)
    is_wanted = torch.arange(most_claims, device=costs.device) < cells_wanted
    cheapest_cells = costs.topk(most_claims, largest=False).indices
    return torch.zeros_like(costs, dtype=torch.bool).scatter_(1, cheapest_cells, is_wanted)
