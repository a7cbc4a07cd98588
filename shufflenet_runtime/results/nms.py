"""Non-maximum suppression."""

import numpy as np

BLOCK = 64  # boxes compared at once: enough to pay for a NumPy call, and few enough to stop early
_BITS = np.uint64(1) << np.arange(BLOCK, dtype=np.uint64)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of each of the first boxes with each of the second."""
    own, other = first.T[..., None], np.ascontiguousarray(second.T)[:, None]
    sides = np.maximum(np.minimum(own[2:], other[2:]) - np.maximum(own[:2], other[:2]), 0)
    own_areas, other_areas = ((edges[2] - edges[0]) * (edges[3] - edges[1]) for edges in (own, other))
    shared = sides[0] * sides[1]
    return shared / (own_areas + other_areas - shared)


def suppress(boxes: np.ndarray, labels: np.ndarray, iou_threshold: float, most: int) -> np.ndarray:
    """Of boxes in order of falling score, the rows of the first ``most`` that no kept box of their class overlaps."""

    def repeats(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (overlaps(boxes[rows], boxes[others]) > iou_threshold) & (labels[rows, None] == labels[others])

    kept: list[int] = []
    waiting = np.arange(len(boxes))
    while len(waiting) and len(kept) < most:
        block, waiting = waiting[:BLOCK], waiting[BLOCK:]
        winners = block[_survivors(repeats(block, block))]
        kept += winners.tolist()
        if len(waiting) and len(kept) < most:
            waiting = waiting[~repeats(winners, waiting).any(0)]
    return np.array(kept[:most], int)


def _survivors(repeats: np.ndarray) -> list[int]:
    """The places that no earlier survivor repeats. Each row becomes the bits of one integer, as those are quick."""
    survivors, repeated = [], 0
    for place, bits in enumerate((repeats @ _BITS[: len(repeats)]).tolist()):
        if not repeated >> place & 1:
            survivors.append(place)
            repeated |= bits
    return survivors
