"""Rearranging vectors, and the functions of them that LLVM lacks."""

import math
from collections.abc import Iterator, Sequence

from .ir import FLOAT, Value

_ROUNDER = 3 << 22  # adding it to a float leaves the nearest integer in the low bits


def joined(vectors: Sequence[Value]) -> Value:
    """Vectors of one type, end to end. The last is repeated to make a power of two."""
    while len(vectors) > 1:
        both = range(2 * vectors[0].type.lanes)
        vectors = [first.take(both, second) for first, second in zip(vectors[::2], [*vectors[1::2], vectors[-1]])]  # noqa: B905
    return vectors[0]


def parted(vector: Value, lanes: int) -> list[Value]:
    """Its successive runs of so many lanes."""
    return [vector.take(range(start, start + lanes)) for start in range(0, vector.type.lanes, lanes)]


def runs(count: int, longest: int) -> Iterator[range]:
    """Cover ``count`` things with runs whose lengths are powers of two."""
    start = 0
    while start < count:
        length = min(longest, 1 << (count - start).bit_length() - 1)
        yield range(start, start + length)
        start += length


def sum_pairs(vector: Value) -> Value:
    """Half as many lanes, each the sum of two neighbours."""
    even, odd = (vector.take(range(first, vector.type.lanes, 2)) for first in (0, 1))
    return even + odd


def transposed(rows: Sequence[Value]) -> list[Value]:
    """A square's columns. Each round exchanges one bit of the row's number with that bit of the lane's."""
    rows, side = list(rows), len(rows)
    for bit in (1 << power for power in range(side.bit_length() - 1)):
        for number in (each for each in range(side) if not each & bit):
            upper, lower = rows[number], rows[number + bit]
            rows[number] = upper.take([side + lane - bit if lane & bit else lane for lane in range(side)], lower)
            rows[number + bit] = upper.take([side + lane if lane & bit else lane + bit for lane in range(side)], lower)
    return rows


def exp(x: Value) -> Value:
    """A power of two, times Taylor's series for what remains. Arguments are held within 80 of zero."""
    x = x.max(-80).min(80)
    rounded = x.times_plus(math.log2(math.e), _ROUNDER)
    doublings = rounded - _ROUNDER
    coarse = 355 / 512  # of ln 2, short enough that its multiples are exact
    rest = doublings.times_plus(coarse - math.log(2), doublings.times_plus(-coarse, x))
    series = x.like(1 / math.factorial(6))
    for power in reversed(range(6)):
        series = series.times_plus(rest, 1 / math.factorial(power))
    return (series.seen_as("i32") + rounded.seen_as("i32") * (1 << 23)).seen_as(FLOAT)
