"""A fingerprint is a short code by which an image is known again: renamed, saved anew, resized or turned.

Its main part is a sketch: a 16x16 grid of bits, which are the signs of random projections of a thumbnail's discrete
cosine transform (DCT). The sketches of like pictures differ in few bits, and mirroring or turning a picture only flips
and moves them. A radius is a Hamming distance between sketches, out of their 256 bits.
"""

from collections.abc import Iterator
from functools import cache

import cv2
import numpy as np

SIDE = 32  # of the thumbnail
GRID = 16  # bits along each side of a sketch
_SKETCH_BYTES = GRID * GRID // 8
_ROUNDS = 12
_COMPARISONS = 1 << 20  # in a round: few images are compared almost all with all, and many with their neighbours
_LONGEST_REACH = 32  # neighbours on each side

PRINT = np.dtype(
    [
        ("digest", "<u8"),  # of the file's bytes
        ("detail", "<u8", 4),  # a sketch that tells apart even frames of one scene
        ("tint", "i1", 6),  # the colours' balance, whatever the brightness and contrast
        ("tone", "u1", 2),  # the brightness and contrast
        ("origin", "<u4"),  # as file_names.origin_of gives it
    ]
)


def describe(bgr: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the detail, tint, tone and layout of the picture ``bgr``.

    The first three are fields of ``PRINT``. The layout is a coarser sketch, which survives small shifts, zooms and
    tilts.
    """
    thumbnail = cv2.resize(bgr, (SIDE, SIDE), interpolation=cv2.INTER_AREA).astype(np.float32)
    blue, green, red = cv2.split(thumbnail)
    brightness = (blue + green + red) / 3
    warmth = red - blue
    greenness = green - (red + blue) / 2
    coefficients = np.stack([cv2.dct(plane) for plane in (brightness, warmth, greenness)])
    detail = _sketch(coefficients[:1, :14, :14], emphasis=1.25)
    layout = _sketch(coefficients[:, :8, :8], emphasis=0.75)

    means, deviations = (statistic.ravel() for statistic in cv2.meanStdDev(thumbnail))
    imbalance = np.concatenate([(means - means.mean()) / 4, deviations - deviations.mean()])
    tint = 128 * (imbalance / (deviations.mean() + 8))
    tone = np.array([means.mean(), 2 * deviations.mean()])
    return detail, tint.clip(-127, 127).round(), tone.round(), layout


def _sketch(coefficients: np.ndarray, emphasis: float) -> np.ndarray:
    projections = _directions(coefficients.shape, emphasis) @ coefficients.ravel()
    return _packed(projections > 0)


@cache
def _directions(shape: tuple[int, ...], emphasis: float) -> np.ndarray:
    """Return the direction that each bit of a sketch projects on, for DCT coefficients of this ``shape``.

    They are random, so that differing bits measure an angle (Charikar, STOC 2002), but have a sketch's symmetries.
    The lowest frequencies are the strongest, and much alike in all photos, so each coefficient is weighted by its
    frequency to the power ``emphasis``.
    """
    directions = np.random.RandomState(0).randn(GRID, GRID, *shape)  # checkpoints rely on this frozen generator
    directions += directions.transpose(1, 0, 2, 4, 3)  # transposing a picture then transposes its sketch
    row, column, _, down, across = np.ix_(*map(np.arange, directions.shape))
    same_parity = (row % 2 == down % 2) & (column % 2 == across % 2)  # mirroring then negates whole bits
    weights = np.hypot(down, across) ** emphasis
    weighted = np.where(same_parity, directions * weights, 0)
    return weighted.reshape(GRID * GRID, -1).astype(np.float32)


def _packed(bits: np.ndarray) -> np.ndarray:
    return np.packbits(bits.ravel()).view("<u8")


def _orientations(sketches: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the sketches of the eight ways to mirror and turn each picture. Mirroring negates the odd frequencies."""
    grids = np.unpackbits(sketches.view(np.uint8)).reshape(-1, GRID, GRID)
    transposed = _packed(grids.swapaxes(1, 2)).reshape(-1, 4)
    odd_rows, odd_columns = np.indices((GRID, GRID)) % 2
    for turned in (sketches, transposed):
        for negated in (np.zeros_like(odd_rows), odd_columns, odd_rows, odd_rows ^ odd_columns):
            yield turned ^ _packed(negated)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the number of bits in which the sketches ``first`` and ``second`` differ. They are broadcast."""
    # NumPy 1 has no bitwise_count, so this sums the bits in pairs, then in nibbles, bytes and words.
    bits = first ^ second
    bits -= (bits >> 1) & 0x5555555555555555
    bits = (bits & 0x3333333333333333) + ((bits >> 2) & 0x3333333333333333)
    bits = (bits + (bits >> 4)) & 0x0F0F0F0F0F0F0F0F
    counts = (bits * np.uint64(0x0101010101010101)) >> 56
    return (counts[..., 0] + counts[..., 1] + counts[..., 2] + counts[..., 3]).astype(np.int16)


def near_pairs(
    queries: np.ndarray, known: np.ndarray, radius: int
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield batches of close pairs of sketches: rows of ``queries``, rows of ``known``, and their distances.

    Each round sorts by some bytes of the sketches, and compares only neighbours in that order. So the work grows as
    n log n, and a pair may come up more than once or, among very many images, be missed.

    Args:
        queries: The sketches to look for, which are tried in every orientation.
        known: The sketches to look among.
        radius: A pair is close if it differs in fewer bits than this.
    """
    if not (len(queries) and len(known) and radius):
        return
    queries = np.ascontiguousarray(queries)
    known = np.ascontiguousarray(known)
    orientations = list(_orientations(queries))
    affordable_reach = _COMPARISONS // (2 * len(orientations) * len(queries))
    reach = int(np.clip(affordable_reach, 1, min(len(known), _LONGEST_REACH)))
    steps = np.arange(-reach, reach + 1)
    random = np.random.RandomState(0)
    for _ in range(_ROUNDS):
        chosen_bytes = random.permutation(_SKETCH_BYTES)[:8]
        known_keys = _sort_keys(known, chosen_bytes)
        known_rows = np.argsort(known_keys, kind="stable")
        sorted_keys = known_keys[known_rows]
        sorted_sketches = known[known_rows]
        for oriented in orientations:
            query_keys = _sort_keys(oriented, chosen_bytes)
            query_rows = np.argsort(query_keys)  # searching in order keeps to the processor's cache
            places = np.searchsorted(sorted_keys, query_keys[query_rows])
            neighbours = (places[:, None] + steps).clip(0, len(known) - 1)
            bits_apart = distances(oriented[query_rows, None], sorted_sketches[neighbours])
            close = np.nonzero(bits_apart < radius)
            yield query_rows[close[0]], known_rows[neighbours[close]], bits_apart[close]


def _sort_keys(sketches: np.ndarray, chosen_bytes: np.ndarray) -> np.ndarray:
    return sketches.view(np.uint8).take(chosen_bytes, 1).view("<u8").ravel()
