"""The overlaps of many boxes, for the losses.

These functions take "edges": boxes with x1, y1, x2, y2 along the first axis. MMDet has them along the last axis, which
is too short to vectorise.
"""

import torch
from torch import Tensor

PAIRS_AT_ONCE = 1 << 22  # a table of every box against every anchor would take gigabytes on crowded images


def blocks(box_count: int, pairs_per_box: int) -> list[slice]:
    """Return slices that split some boxes into blocks small enough to work on at once.

    Args:
        box_count: The number of boxes.
        pairs_per_box: The number of anchors that each box is compared with.
    """
    block_size = max(PAIRS_AT_ONCE // pairs_per_box, 1)
    return [slice(start, start + block_size) for start in range(0, box_count, block_size)]


def edges_of(boxes: Tensor) -> Tensor:
    """Move the boxes' four coordinates from the last axis to the first."""
    return boxes.movedim(-1, 0).contiguous()


def areas(edges: Tensor) -> Tensor:
    """Return the area of each box, given its edges."""
    left, top, right, bottom = edges
    return (right - left) * (bottom - top)


def intersections(first: Tensor, second: Tensor) -> Tensor:
    """Return the area that each pair of boxes shares.

    Args:
        first: The edges of some boxes.
        second: The edges of others. The axes after the first broadcast against those of ``first``.
    """
    width = _shared_length(first[0], first[2], second[0], second[2])
    height = _shared_length(first[1], first[3], second[1], second[3])
    return width.mul_(height)


def overlaps_of(first: Tensor, second: Tensor) -> Tensor:
    """Return the intersection over union of each pair of boxes.

    Args:
        first: The edges of some boxes.
        second: The edges of others. The axes after the first broadcast against those of ``first``.
    """
    shared_areas = intersections(first, second)
    unions = (areas(first) + areas(second)).sub_(shared_areas)
    return shared_areas.div_(unions)


def _shared_length(first_start: Tensor, first_end: Tensor, second_start: Tensor, second_end: Tensor) -> Tensor:
    start = torch.maximum(first_start, second_start)
    end = torch.minimum(first_end, second_end)
    return end.sub_(start).clamp_(min=0)
