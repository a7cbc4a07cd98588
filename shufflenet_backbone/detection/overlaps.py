"""Boxes with x1, y1, x2, y2 along the first axis. MMDet has them along the last, which is too short to vectorise."""

import torch
from torch import Tensor

PAIRS_AT_ONCE = 1 << 22  # of a box and an anchor; a table of them all would take gigabytes on crowded images


def blocks(count: int, pairs_each: int) -> list[slice]:
    """Slices of ``count`` boxes, each of which makes so many pairs, that are few enough to work on at once."""
    step = max(PAIRS_AT_ONCE // pairs_each, 1)
    return [slice(start, start + step) for start in range(0, count, step)]


def edges_of(boxes: Tensor) -> Tensor:
    """Move the boxes' four coordinates from the last axis to the first."""
    return boxes.movedim(-1, 0).contiguous()


def areas(edges: Tensor) -> Tensor:
    """The area of each box."""
    return (edges[2] - edges[0]) * (edges[3] - edges[1])


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """The area that each pair of boxes shares. The other axes broadcast."""
    width, height = (
        torch.minimum(first[axis + 2], second[axis + 2]).sub_(torch.maximum(first[axis], second[axis])).clamp_(0)
        for axis in (0, 1)
    )
    return width.mul_(height)


def overlaps_of(first: Tensor, second: Tensor) -> Tensor:
    """Intersection over union. The other axes broadcast."""
    shared = intersections(first, second)
    return shared.div_((areas(first) + areas(second)).sub_(shared))
