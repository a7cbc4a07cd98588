"""The kernels that work on planes: each one's algorithm, then its schedule."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import product
from operator import add
from typing import ClassVar

import halide as hl

from ..graph.graph import RowsColumns
from .operands import Epilogue, Expr, Kernel, Operands, as_real, lane, plane, x, y

STENCIL_ROWS = 4
SPREAD = 4  # source words that a part-filled plane takes at once

_tile = hl.Var("tile")


def _result(value: Expr, lanes: int) -> hl.Func:
    result = hl.Func("result")
    result[lane, x, y, plane] = value
    result.output_buffer().dim(1).set_stride(lanes)
    return result.bound(lane, 0, lanes).vectorize(lane)


@dataclass(frozen=True)
class Convolve(Kernel):
    """A tile of a dense or grouped convolution: some planes, all reading the same list of source words.

    A word is one FP32 channel, or as many neighbouring 8-bit ones as a dot product takes. The list is where
    groups, shuffle, split, concatenation and the filter's taps all go.
    """

    planes: int
    pixels: int
    pixel_step: int
    integer: bool
    epilogue: Epilogue
    quarters: int = 0  # if set, the tile is one plane that is only this full

    SCALARS = ("words", "word_count", "weights", "start", "row_step", "width", *Epilogue.SCALARS)

    def define(self, io: Operands) -> hl.Func:
        # Lanes that a part-filled plane would waste take on other source channels, and are summed at the end.
        vectors, spread = (self.quarters, SPREAD) if self.quarters else (self.planes, 1)
        dot_width = io.processor.dot_width if self.integer else 1
        part, word = domain(dot_width, io.word_count)
        strand, channel = hl.Var("strand"), hl.Var("channel")
        within_word = strand * dot_width + part
        pixel = io.start + y * io.row_step + x * self.pixel_step
        source = io.map(self.integer, io.offsets[io.words + word] + pixel + within_word)
        weight = io.weights + ((word * vectors + plane) * io.lanes + channel * spread) * dot_width + within_word
        sums, at = hl.Func("sums"), (strand, channel, x, y, plane)
        if self.integer:
            sums[at] = 0
            sums[at] += hl.i32(hl.i8(source ^ 128) if io.processor.signed_dot else source) * hl.i32(io.bytes[weight])
        else:
            sums[at] = hl.f32(0)
            sums[at] += source * io.reals[weight]
        adding = _add_strands(sums, vectors, io.lanes) if self.quarters else ()
        total = adding[-1][lane, x, y] if adding else sums[0, lane, x, y, plane]
        result = _result(self.epilogue(io, total, y * io.width + x), io.lanes)

        # vectors x pixels sums stay in registers. Past the last pixel they are computed, but not stored.
        result.bound(plane, 0, self.planes).split(x, _tile, x, self.pixels, hl.TailStrategy.GuardWithIf)
        result.reorder(lane, plane, x, _tile, y).unroll(plane).unroll(x).never_partition_all()
        sums.compute_at(result, _tile).bound_extent(x, self.pixels).reorder_storage(strand, channel, plane, x, y)
        sums.bound(strand, 0, spread).bound(channel, 0, io.lanes // spread).bound(plane, 0, vectors)
        sums.update().reorder(part, strand, channel, plane, x, word)
        for stage in (sums, sums.update()):
            stage.vectorize(strand).vectorize(channel).unroll(plane).unroll(x)
        if self.integer:
            sums.update().atomic().vectorize(part)
        for stage in adding:
            stage.compute_at(result, x)
        return result


def _add_strands(sums: hl.Func, vectors: int, lanes: int) -> tuple[hl.Func, hl.Func]:
    """The sums in one row, padded with zeros; and each channel's strands added."""
    row, total = hl.Func("row"), hl.Func("total")
    strands = sums[lane % SPREAD, lane / SPREAD % (lanes // SPREAD), x, y, hl.min(lane / lanes, vectors - 1)]
    row[lane, x, y] = hl.select(lane < vectors * lanes, strands, 0)
    (strand,) = domain(SPREAD)
    total[lane, x, y] += row[lane * SPREAD + strand, x, y]

    row.vectorize(lane, lanes).unroll(lane)
    total.vectorize(lane).update().atomic().vectorize(strand).vectorize(lane)
    return row, total


def domain(*extents: Expr) -> list[hl.RVar]:
    """The variables of one reduction domain, each from 0 up to its extent. The first is innermost."""
    axes = hl.RDom([hl.Range(0, extent) for extent in extents])
    return [axes[axis] for axis in range(len(extents))]


@dataclass(frozen=True)
class Stencil(Kernel):
    """A window over each channel. Only the source rows from ``first_row`` to ``last_row`` exist."""

    kernel: RowsColumns
    stride: RowsColumns
    integer: bool

    SCALARS: ClassVar[tuple[str, ...]] = ("planes", "start", "top", "left", "first_row", "last_row", "width")

    def taps(self, io: Operands) -> list[tuple[Expr, Expr, Expr]]:
        """The column and row of each tap, and the nearest pixel that exists."""
        taps = []
        for down, across in product(*map(range, self.kernel)):
            column, row = x * self.stride[1] + io.left + across, y * self.stride[0] + io.top + down
            nearest = hl.clamp(row, io.first_row, io.last_row) * io.width + hl.clamp(hl.likely(column), 0, io.width - 1)
            taps.append((column, row, io.pixel(self.integer, io.planes, io.start, nearest)))
        return taps


@dataclass(frozen=True)
class Depthwise(Stencil):
    """Its table holds each plane's filter, and then its zero points less 128.

    8-bit values are multiplied as floats, which is exact, and as quick where there is no sum across lanes.
    """

    rows: int  # computed together: they share their loads, and give the multipliers independent sums
    zero_points: bool  # those after a ReLU are all 0
    epilogue: Epilogue

    SCALARS = (*Stencil.SCALARS, "weights", "result_width", *Epilogue.SCALARS)

    def define(self, io: Operands) -> hl.Func:
        taps = self.taps(io)
        table = io.bytes if self.integer else io.reals
        *weights, zero = (as_real(io.by_channel(io.weights, len(taps) + 1, row, table)) for row in range(len(taps) + 1))
        products = []
        for (column, row, pixel), weight in zip(taps, weights, strict=True):
            value = as_real(pixel) - (zero + 128 if self.zero_points else 0)
            value = hl.select((row >= io.first_row) & (row <= io.last_row), value, 0)
            products.append(value * hl.select((column < 0) | (column >= io.width), 0, hl.likely(weight)))
        total = hl.Func("total")
        total[lane, x, y, plane] = reduce(add, products)
        result = _result(self.epilogue(io, total[lane, x, y, plane], y * io.result_width + x), io.lanes)

        result.split(y, _tile, y, self.rows, hl.TailStrategy.ShiftInwards).reorder(lane, y, x, _tile).unroll(y)
        result.never_partition([_tile]).always_partition([x])  # the edge columns get loops of their own
        total.compute_at(result, x).vectorize(lane).unroll(y)
        return result


@dataclass(frozen=True)
class Maximum(Stencil):
    """Max pooling. 8-bit values keep their scale, so it has no epilogue."""

    def define(self, io: Operands) -> hl.Func:
        # Repeating the edge cannot change a maximum, so there is no padding.
        return _result(reduce(hl.max, [pixel for _, _, pixel in self.taps(io)]), io.lanes)


@dataclass(frozen=True)
class Total(Kernel):
    """The sum over a map. Its epilogue makes that a mean."""

    integer: bool
    epilogue: Epilogue

    SCALARS = ("planes", "start", "height", "width", *Epilogue.SCALARS)

    def define(self, io: Operands) -> hl.Func:
        (column,), (row,) = domain(io.width), domain(io.height)
        row_total, total = hl.Func("row_total"), hl.Func("total")  # two levels keep the rounding error small
        row_total[lane, y, plane] = total[lane, plane] = hl.f32(0)
        row_total[lane, y, plane] += as_real(io.pixel(self.integer, io.planes, io.start, y * io.width + column))
        total[lane, plane] += row_total[lane, row, plane]
        result = _result(self.epilogue(io, total[lane, plane], 0), io.lanes)

        for stage, place in ((total, (result, x)), (row_total, (total, row))):
            stage.compute_at(*place).vectorize(lane).update().vectorize(lane)
        return result


@dataclass(frozen=True)
class Pair(Kernel):
    """The sum or product of two maps, or of a map and one pixel. Its table holds each one's scale and offset."""

    multiply: bool
    integer: tuple[bool, bool]
    epilogue: Epilogue

    SCALARS = ("planes", "start", "other_planes", "other_start", "other_step", "scales", *Epilogue.SCALARS)

    def define(self, io: Operands) -> hl.Func:
        stored = (
            io.pixel(self.integer[0], io.planes, io.start, x),
            io.pixel(self.integer[1], io.other_planes, io.other_start, x * io.other_step),
        )
        first, second = (
            as_real(value) * io.by_channel(io.scales, 4, 2 * index) + io.by_channel(io.scales, 4, 2 * index + 1)
            for index, value in enumerate(stored)
        )
        return _result(self.epilogue(io, first * second if self.multiply else first + second, x), io.lanes)


def blend(io: Operands, table: Expr, position: Expr, value_at: Callable[[Expr], Expr]) -> Expr:
    """Interpolate by a table that has two source positions and a weight for each output position."""
    first, second = (value_at(io.offsets[table + 3 * position + index]) for index in (0, 1))
    return first + (second - first) * io.reals[table + 3 * position + 2]


@dataclass(frozen=True)
class Interpolate(Kernel):
    """Bilinear or nearest resizing, as its tables of ``columns`` and ``rows`` dictate: see ``blend``."""

    integer: bool
    epilogue: Epilogue

    SCALARS = ("planes", "start", "width", "columns", "rows", "result_width", *Epilogue.SCALARS)

    def define(self, io: Operands) -> hl.Func:
        def pixel(column: Expr, row: Expr) -> Expr:
            return as_real(io.pixel(self.integer, io.planes, io.start, row * io.width + column))

        value = blend(io, io.rows, y, lambda row: blend(io, io.columns, x, lambda column: pixel(column, row)))
        return _result(self.epilogue(io, value, y * io.result_width + x), io.lanes)
