"""Helpers that rearrange vectors, and the exponential function that LLVM lacks for them."""

import math
from collections.abc import Iterator, Sequence

from .ir import FLOAT, Value

_MANTISSA_BITS = 23
_MAGIC_BIAS = 3 << 22  # adding it to a float leaves the nearest integer in the low bits
_LN2_HIGH = 355 / 512  # the leading bits of ln 2: so few that its multiples are exact
_TAYLOR_DEGREE = 6


def concatenate(vectors: Sequence[Value]) -> Value:
    """Return vectors of one type end to end. The last is repeated until their number is a power of two."""
    while len(vectors) > 1:
        if len(vectors) % 2:
            vectors = [*vectors, vectors[-1]]
        lanes_of_both = range(2 * vectors[0].type.lanes)
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [first.shuffle(lanes_of_both, second) for first, second in pairs]
    return vectors[0]


def split(vector: Value, lanes: int) -> list[Value]:
    """Cut a vector into shorter ones of so many lanes."""
    return [vector.shuffle(range(start, start + lanes)) for start in range(0, vector.type.lanes, lanes)]


def power_of_two_at_most(number: int) -> int:
    """Round a positive number down to a power of two."""
    return 1 << (number.bit_length() - 1)


def runs(count: int, longest: int) -> Iterator[range]:
    """Cut ``range(count)`` into runs whose lengths are powers of two. ``runs(7, 4)`` gives runs of 4, 2 and 1."""
    start = 0
    while start < count:
        length = min(longest, power_of_two_at_most(count - start))
        yield range(start, start + length)
        start += length


def sum_pairs(vector: Value) -> Value:
    """Return a vector of half as many lanes, each the sum of two neighbours."""
    even = vector.shuffle(range(0, vector.type.lanes, 2))
    odd = vector.shuffle(range(1, vector.type.lanes, 2))
    return even + odd


def transpose(rows: Sequence[Value]) -> list[Value]:
    """Return the columns of a square matrix, whose side is a power of two."""
    rows = list(rows)
    side = len(rows)
    assert side == rows[0].type.lanes == power_of_two_at_most(side)

    # Each round exchanges one bit of the row's number with the same bit of the lane's.
    for power in range(side.bit_length() - 1):
        bit = 1 << power
        upper_mask = [side + lane - bit if lane & bit else lane for lane in range(side)]
        lower_mask = [side + lane if lane & bit else lane + bit for lane in range(side)]
        for number in range(side):
            if not number & bit:
                upper = rows[number]
                lower = rows[number + bit]
                rows[number] = upper.shuffle(upper_mask, lower)
                rows[number + bit] = upper.shuffle(lower_mask, lower)
    return rows


def exp(x: Value) -> Value:
    """Return e to the power ``x``, after clamping ``x`` from -80 to 80.

    With ``x = n * ln 2 + r`` for a whole number ``n``, the result is ``2 ** n`` times a Taylor series in ``r``.
    """
    x = x.max(-80).min(80)
    biased_n = x.fma(math.log2(math.e), _MAGIC_BIAS)
    n = biased_n - _MAGIC_BIAS
    r = n.fma(-_LN2_HIGH, x)
    r = n.fma(_LN2_HIGH - math.log(2), r)
    series = x.constant(1 / math.factorial(_TAYLOR_DEGREE))
    for power in reversed(range(_TAYLOR_DEGREE)):
        series = series.fma(r, 1 / math.factorial(power))

    # Adding n to a float's exponent multiplies the float by 2 ** n.
    series_bits = series.bitcast("i32")
    exponent_bits = biased_n.bitcast("i32") * (1 << _MANTISSA_BITS)
    return (series_bits + exponent_bits).bitcast(FLOAT)
