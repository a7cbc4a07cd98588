"""Does non-maximum suppression (NMS), which drops the boxes that repeat a better one."""

import numpy as np

BLOCK = 64  # boxes compared at once: enough to pay for a NumPy call, and few enough to stop early
_BITS = np.uint64(1) << np.arange(BLOCK, dtype=np.uint64)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the intersection over union (IoU) of every pair of boxes from two sets.

    Args:
        first: Corners x1, y1, x2, y2. Each of these boxes has a row in the result.
        second: More such corners. Each of these boxes has a column.
    """
    first_edges = first.T[..., None]
    second_edges = np.ascontiguousarray(second.T)[:, None]
    top_left = np.maximum(first_edges[:2], second_edges[:2])
    bottom_right = np.minimum(first_edges[2:], second_edges[2:])
    sides = np.maximum(bottom_right - top_left, 0)
    intersections = sides[0] * sides[1]
    return intersections / (_areas(first_edges) + _areas(second_edges) - intersections)


def suppress(boxes: np.ndarray, labels: np.ndarray, iou_threshold: float, most: int) -> np.ndarray:
    """Return the rows of the boxes that no better, kept box of their class overlaps.

    Args:
        boxes: Corners x1, y1, x2, y2, in order of falling score.
        labels: The label of each box's class.
        iou_threshold: A box is dropped if its IoU with a kept one is over this.
        most: Stop when this many are kept.
    """

    def are_repeats(rows: np.ndarray, other_rows: np.ndarray) -> np.ndarray:
        are_close = overlaps(boxes[rows], boxes[other_rows]) > iou_threshold
        return are_close & (labels[rows, None] == labels[other_rows])

    kept: list[int] = []
    waiting = np.arange(len(boxes))
    while len(waiting) and len(kept) < most:
        block = waiting[:BLOCK]
        waiting = waiting[BLOCK:]
        survivors = block[_survivors_of_block(are_repeats(block, block))]
        kept += survivors.tolist()
        if len(waiting) and len(kept) < most:
            is_suppressed = are_repeats(survivors, waiting).any(0)
            waiting = waiting[~is_suppressed]
    return np.array(kept[:most], int)


def _areas(edges: np.ndarray) -> np.ndarray:
    return (edges[2] - edges[0]) * (edges[3] - edges[1])


def _survivors_of_block(are_repeats: np.ndarray) -> list[int]:
    """Return the places in a block of the boxes that repeat no earlier survivor.

    Each row of the square matrix ``are_repeats`` becomes the bits of one integer, since integers are quick in a loop.
    """
    rows_as_bits = (are_repeats @ _BITS[: len(are_repeats)]).tolist()
    survivors = []
    suppressed_bits = 0
    for place, bits in enumerate(rows_as_bits):
        is_suppressed = (suppressed_bits >> place) & 1
        if not is_suppressed:
            survivors.append(place)
            suppressed_bits |= bits
    return survivors
