"""Short codes by which an image is known again: renamed, saved anew, resized, turned, or a frame later.

A sketch is a 16x16 grid of signs, of random mixes of a thumbnail's cosine transform. Like pictures differ in few of
its bits, and mirroring or turning a picture only flips and moves them.
"""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

SIDE = 32  # of the thumbnail
GRID = 16
_ROUNDS = 12
_COMPARISONS = 1 << 20  # in a round: few images are compared almost all with all, and many with their neighbours

PRINT = np.dtype(
    [
        ("digest", "<u8"),  # of the file's bytes
        ("detail", "<u8", 4),  # a sketch that tells apart even frames of one scene
        ("tint", "i1", 6),  # the colours' balance, whatever the brightness and contrast
        ("tone", "u1", 2),  # the brightness and contrast
        ("origin", "<u4"),  # as file_names.origin_of gives it
    ]
)


def describe(bgr: np.ndarray) -> tuple[np.ndarray, ...]:
    """A picture's detail, tint and tone, and a sketch of its layout that survives small shifts, zooms and tilts."""
    thumbnail = cv2.resize(bgr, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    blue, green, red = cv2.split(thumbnail)
    planes = (blue + green + red) / 3, red - blue, green - (red + blue) / 2
    waves = np.stack([cv2.dct(plane) for plane in planes])
    means, spreads = (part.ravel() for part in cv2.meanStdDev(thumbnail))
    tint = np.concatenate([(means - means.mean()) / 4, spreads - spreads.mean()]) / (spreads.mean() + 8)
    tone = np.array([means.mean(), 2 * spreads.mean()])
    detail, layout = _sketch(waves[:1, :14, :14], emphasis=1.25), _sketch(waves[:, :8, :8], emphasis=0.75)
    return detail, (128 * tint).clip(-127, 127).round(), tone.round(), layout


def _sketch(waves: np.ndarray, emphasis: float) -> np.ndarray:
    return _packed(_directions(waves.shape, emphasis) @ waves.ravel() > 0)


@cache
def _directions(shape: tuple[int, ...], emphasis: float) -> np.ndarray:
    """Random ones, so that differing bits measure an angle (Charikar, STOC 2002), with a sketch's symmetries.

    The slowest waves are the strongest, and much alike in all photos, so each counts by a power of its frequency.
    """
    directions = np.random.RandomState(0).randn(GRID, GRID, *shape)  # checkpoints rely on this frozen generator
    directions += directions.transpose(1, 0, 2, 4, 3)
    row, column, _, down, across = np.ix_(*map(np.arange, directions.shape))
    same_parity = (row % 2 == down % 2) & (column % 2 == across % 2)
    return (directions * same_parity * np.hypot(down, across) ** emphasis).reshape(GRID * GRID, -1).astype(np.float32)


def _packed(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits.ravel()).view("<u8")


def _orientations(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """The sketches of the eight ways to mirror and turn each picture. Mirroring negates the odd waves."""
    grids = np.unpackbits(sketches.view(np.uint8)).reshape(-1, GRID, GRID)
    row, column = np.indices((GRID, GRID)) % 2
    for turned in (sketches, _packed(grids.swapaxes(1, 2)).reshape(-1, 4)):
        for negated in (0 * row, column, row, row ^ column):
            yield turned ^ _packed(negated)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The number of bits in which sketches differ."""
    bits = first ^ second
    bits -= (bits >> 1) & 0x5555555555555555  # NumPy 1 has no bitwise_count
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    counts = ((bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F) * np.uint64(0x0101010101010101) >> 56
    return (counts[..., 0] + counts[..., 1] + counts[..., 2] + counts[..., 3]).astype(np.int16)


def near_pairs(queries: np.ndarray, known: np.ndarray, radius: int) -> Iterator[tuple[np.ndarray, ...]]:
    """Batches of rows of ``queries``, rows of ``known`` and their distances, for pairs closer than ``radius``.

    Each round sorts by some bytes of the sketches, and compares only neighbours in that order. So the work grows as
    n log n, and a pair may come up more than once or, among very many images, be missed.
    """
    if not (len(queries) and len(known) and radius):
        return
    queries, known = np.ascontiguousarray(queries), np.ascontiguousarray(known)
    reach = int(np.clip(_COMPARISONS // (16 * len(queries)), 1, min(len(known), 32)))
    random, orientations = np.random.RandomState(0), list(_orientations(queries))
    for _ in range(_ROUNDS):
        chosen = random.permutation(32)[:8]
        keys = _keys(known, chosen)
        order = np.argsort(keys, kind="stable")
        keys, ordered = keys[order], known[order]
        for oriented in orientations:
            own_keys = _keys(oriented, chosen)
            rows = np.argsort(own_keys)  # searching in order keeps to the processor's cache
            places = np.searchsorted(keys, own_keys[rows])[:, None] + np.arange(-reach, reach + 1)
            places = places.clip(0, len(known) - 1)
            apart = distances(oriented[rows, None], ordered[places])
            near = np.nonzero(apart < radius)
            yield rows[near[0]], order[places[near]], apart[near]


def _keys(sketches: np.ndarray, chosen_bytes: np.ndarray) -> np.ndarray:
    return sketches.view(np.uint8).take(chosen_bytes, 1).view("<u8").ravel()
