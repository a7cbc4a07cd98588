"""The kernels that work on planes: each one's algorithm, then its schedule."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import halide as hl

from ..deploy.graph import Size
from .operands import Expr, Finish, Kernel, Operands, as_real, lane, plane, x, y

_tile, _row_tile = hl.Var("tile"), hl.Var("row_tile")


def _result(value: Expr, lanes: int) -> Any:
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
    finish: Finish

    SCALARS = ("words", "word_count", "weights", "start", "row_step", "width", *Finish.SCALARS)

    def define(self, io: Operands) -> Any:
        dot_width = io.processor.dot_width if self.integer else 1
        part, word = domain(dot_width, io.word_count)
        source = io.map(self.integer, io.offsets[io.words + word] + io.start + y * io.row_step + x * self.pixel_step + part)
        weight = io.weights + ((word * self.planes + plane) * io.lanes + lane) * dot_width + part
        total = hl.Func("total")
        if self.integer:
            total[lane, x, y, plane] = 0
            source = hl.i8(source ^ 128) if io.processor.signed_dot else source
            total[lane, x, y, plane] += hl.i32(source) * hl.i32(io.bytes[weight])
        else:
            total[lane, x, y, plane] = hl.f32(0)
            total[lane, x, y, plane] += source * io.reals[weight]
        result = _result(self.finish(io, total[lane, x, y, plane], y * io.width + x), io.lanes)

        # planes x pixels vectors of sums stay in registers. Past the last pixel they are computed, not stored.
        result.bound(plane, 0, self.planes).split(x, _tile, x, self.pixels, hl.TailStrategy.GuardWithIf)
        result.reorder(lane, plane, x, _tile, y).unroll(plane).unroll(x).never_partition_all()
        total.compute_at(result, _tile).bound_extent(x, self.pixels).vectorize(lane).unroll(x).unroll(plane)
        summing = total.update().reorder(part, lane, plane, x, word).vectorize(lane).unroll(plane).unroll(x)
        if self.integer:
            summing.atomic().vectorize(part)
        return result


def domain(*extents: Expr) -> list[Any]:
    axes = hl.RDom([hl.Range(0, extent) for extent in extents])
    return [axes[axis] for axis in range(len(extents))]


_STENCIL_SCALARS = ("planes", "start", "top", "left", "height", "width")


def _nearest_pixel(io: Operands, integer: bool, column: Expr, row: Expr) -> Expr:
    pixel = hl.clamp(row, 0, io.height - 1) * io.width + hl.clamp(column, 0, io.width - 1)
    return io.pixel(integer, io.planes, io.start, pixel)


@dataclass(frozen=True)
class Depthwise(Kernel):
    """Its table holds each plane's filter, and then the stored value that means zero."""

    kernel: Size
    stride: Size
    integer: bool
    finish: Finish

    SCALARS = (*_STENCIL_SCALARS, "weights", "result_width", *Finish.SCALARS)

    def define(self, io: Operands) -> Any:
        taps = [(row, column) for row in range(self.kernel[0]) for column in range(self.kernel[1])]
        *weights, zero = (io.by_channel(io.weights, len(taps) + 1, index) for index in range(len(taps) + 1))
        column, row = x + io.left, y + io.top
        inside = (row >= 0) & (row < io.height) & (column >= 0) & (column < io.width)
        padded = hl.Func("padded")
        padded[lane, x, y, plane] = hl.select(inside, as_real(_nearest_pixel(io, self.integer, column, row)), zero)
        total = sum(
            padded[lane, x * self.stride[1] + column, y * self.stride[0] + row, plane] * weight
            for (row, column), weight in zip(taps, weights, strict=True)
        )
        result = _result(self.finish(io, total, y * io.result_width + x), io.lanes)

        # Each source pixel is converted and checked against the edge once, into a block that stays in L1.
        columns, rows = max(20 // self.stride[1], 1), max(8 // self.stride[0], 1)
        result.tile(x, y, _tile, _row_tile, x, y, columns, rows, hl.TailStrategy.GuardWithIf).never_partition_all()
        padded.compute_at(result, _tile).store_in(hl.MemoryType.Stack).vectorize(lane).never_partition_all()
        padded.bound_storage(x, 19 + self.kernel[1]).bound_storage(y, 7 + self.kernel[0])
        return result


@dataclass(frozen=True)
class Maximum(Kernel):
    kernel: Size
    stride: Size
    integer: bool

    SCALARS = _STENCIL_SCALARS

    def define(self, io: Operands) -> Any:
        left, top = x * self.stride[1] + io.left, y * self.stride[0] + io.top
        # Repeating the edge cannot change a maximum, so there is no padding.
        pixels = [
            _nearest_pixel(io, self.integer, hl.likely(left + column), top + row)
            for row in range(self.kernel[0])
            for column in range(self.kernel[1])
        ]
        return _result(reduce(hl.max, pixels), io.lanes)


@dataclass(frozen=True)
class Total(Kernel):
    """The sum over a map. Its finish makes that a mean."""

    integer: bool
    finish: Finish

    SCALARS = ("planes", "start", "height", "width", *Finish.SCALARS)

    def define(self, io: Operands) -> Any:
        (column,), (row,) = domain(io.width), domain(io.height)
        row_total, total = hl.Func("row_total"), hl.Func("total")  # two levels keep the rounding error small
        row_total[lane, y, plane] = total[lane, plane] = hl.f32(0)
        row_total[lane, y, plane] += as_real(io.pixel(self.integer, io.planes, io.start, y * io.width + column))
        total[lane, plane] += row_total[lane, row, plane]
        result = _result(self.finish(io, total[lane, plane], 0), io.lanes)

        for stage, place in ((total, (result, x)), (row_total, (total, row))):
            stage.compute_at(*place).vectorize(lane).update().vectorize(lane)
        return result


@dataclass(frozen=True)
class Pair(Kernel):
    """The sum or product of two maps, or of a map and one pixel. Its table holds each one's scale and offset."""

    multiply: bool
    integer: tuple[bool, bool]
    finish: Finish

    SCALARS = ("planes", "start", "other_planes", "other_start", "other_step", "scales", *Finish.SCALARS)

    def define(self, io: Operands) -> Any:
        stored = (
            io.pixel(self.integer[0], io.planes, io.start, x),
            io.pixel(self.integer[1], io.other_planes, io.other_start, x * io.other_step),
        )
        first, second = (
            as_real(value) * io.by_channel(io.scales, 4, 2 * index) + io.by_channel(io.scales, 4, 2 * index + 1)
            for index, value in enumerate(stored)
        )
        return _result(self.finish(io, first * second if self.multiply else first + second, x), io.lanes)


def blend(io: Operands, table: Expr, position: Expr, value_at: Any) -> Expr:
    """Interpolate by a table that has two source positions and a weight for each output position."""
    first, second = (value_at(io.offsets[table + 3 * position + index]) for index in (0, 1))
    return first + (second - first) * io.reals[table + 3 * position + 2]


@dataclass(frozen=True)
class Interpolate(Kernel):
    integer: bool
    finish: Finish

    SCALARS = ("planes", "start", "width", "columns", "rows", "result_width", *Finish.SCALARS)

    def define(self, io: Operands) -> Any:
        def pixel(column: Expr, row: Expr) -> Expr:
            return as_real(io.pixel(self.integer, io.planes, io.start, row * io.width + column))

        value = blend(io, io.rows, y, lambda row: blend(io, io.columns, x, lambda column: pixel(column, row)))
        return _result(self.finish(io, value, y * io.result_width + x), io.lanes)
