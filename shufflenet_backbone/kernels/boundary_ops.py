"""The kernels between the caller's tensors and planes."""

from dataclasses import dataclass
from functools import reduce
from operator import or_

import halide as hl

from ..graph.quantising import LEVELS
from .operands import Expr, Kernel, Operands, as_byte, as_real, lane, plane, x, y
from .ops import blend, domain

SOURCE_ROWS = 9  # that one call of Labels may read

_tile = hl.Var("tile")


@dataclass(frozen=True)
class Ingest(Kernel):
    """Normalise the caller's image into planes of ``width`` channels. Its table holds scales and shifts."""

    width: int
    pixel_step: int  # 1, or the channel count in channels_last
    channels: int
    pixels: int  # to a vector
    source_integer: bool
    integer: bool

    SCALARS = ("start", "channel_step", "row_step", "scales")

    @property
    def packed(self) -> bool:
        """It writes each pixel as one 32-bit word: shifting bytes into place is far quicker than interleaving."""
        return self.integer and self.width == 4

    def define(self, io: Operands) -> hl.Func:
        def normalised(channel: Expr) -> Expr:
            source = hl.min(channel, self.channels - 1) * (io.channel_step if self.pixel_step == 1 else 1)
            value = as_real(io.map(self.source_integer, io.start + source + y * io.row_step + x * self.pixel_step))
            return value * io.reals[io.scales + 2 * channel] + io.reals[io.scales + 2 * channel + 1]

        result, width = hl.Func("result"), self.width
        if self.packed:
            colours = [hl.u32(hl.i32(hl.clamp(normalised(c), 0, LEVELS))) << 8 * c for c in range(self.channels)]
            result[lane, x, y, plane] = reduce(or_, colours)
            width = 1
        else:
            value = normalised(plane * self.width + lane)
            result[lane, x, y, plane] = as_byte(value) if self.integer else value

        result.output_buffer().dim(1).set_stride(width)
        result.bound(lane, 0, width).bound(plane, 0, -(-self.channels // self.width))
        result.split(x, _tile, x, self.pixels, hl.TailStrategy.ShiftInwards).vectorize(x).unroll(lane)
        if self.width == 1:  # the colours of an interleaved image share their loads
            result.reorder(plane, _tile, y).unroll(plane)
        return result


@dataclass(frozen=True)
class Fill(Kernel):
    """Write the stored value that means zero, for padding."""

    width: int
    integer: bool

    SCALARS = ("zeros",)

    def define(self, io: Operands) -> hl.Func:
        zero = io.reals[io.zeros + plane * self.width + lane]
        result = hl.Func("result")
        result[lane, x, y, plane] = as_byte(zero) if self.integer else zero

        result.output_buffer().dim(1).set_stride(self.width)
        return result.bound(lane, 0, self.width).vectorize(lane)


@dataclass(frozen=True)
class Gather(Kernel):
    """Copy channels to the caller's tensor a value at a time. There, ``lane`` is the pixel and ``x`` the channel."""

    integer: bool

    SCALARS = ("channels", "start", "scales")

    def define(self, io: Operands) -> hl.Func:
        value = as_real(io.map(self.integer, io.offsets[io.channels + x] + io.start + lane * io.lanes))
        result = hl.Func("result")
        result[lane, x, y, plane] = value * io.reals[io.scales + 2 * x] + io.reals[io.scales + 2 * x + 1]
        return result


@dataclass(frozen=True)
class Transpose(Kernel):
    """``Gather`` for a vector of pixels or more: it turns square blocks of each plane in registers.

    ``channels`` lists, for each lane of each plane, the caller's channel or -1.
    """

    integer: bool

    SCALARS = ("planes", "plane_count", "start", "pixel_count", "channels", "scales")

    def define(self, io: Operands) -> hl.Func:
        side, at = io.lanes, hl.Var("at")

        def first_pixel(block: Expr) -> Expr:
            return hl.min(block * side, io.pixel_count - side)

        square = hl.Func("square")
        stored = as_real(io.pixel(self.integer, io.planes, io.start, first_pixel(_tile) + x))
        square[lane, x, _tile, plane] = stored * io.by_channel(io.scales, 2, 0) + io.by_channel(io.scales, 2, 1)
        stages = [hl.Func("flat")]
        stages[0][at, _tile, plane] = square[at % side, at / side, _tile, plane]
        while 1 << len(stages) <= side:  # log2(side) riffle shuffles of the whole square transpose it
            halves = [hl.Expr(stages[-1][at / 2 + start, _tile, plane]) for start in (0, side * side // 2)]
            stages.append(hl.Func("riffled"))
            stages[-1][at, _tile, plane] = hl.select(at % 2 == 0, *halves)

        walk = hl.RDom([hl.Range(0, n) for n in (side, side, (io.pixel_count + side - 1) / side, io.plane_count)])
        pixel, row, block, source = (walk[axis] for axis in range(4))
        channel = io.offsets[io.channels + source * side + row]
        walk.where(channel >= 0)
        result = hl.Func("result")
        result[lane, x, y, plane] = hl.undef(hl.Float(32))
        place = (first_pixel(block) + pixel, hl.unsafe_promise_clamped(channel, 0, result.output_buffer().dim(1).max()))
        result[(*place, 0, 0)] = stages[-1][row * side + pixel, block, source]

        result.update().allow_race_conditions().vectorize(pixel).unroll(row).never_partition_all()
        for stage in stages:
            stage.compute_at(result, block).vectorize(at, side if stage is stages[0] else 2 * side).unroll(at)
        return result


@dataclass(frozen=True)
class Labels(Kernel):
    """Bilinear upsampling and argmax. ``lane`` is the column. Logits exist for one narrow strip at a time."""

    classes: int
    pixels: int  # to a vector
    integer: bool

    SCALARS = ("channels", "scales", "width", "columns", "rows", "first_row", "last_row")

    def define(self, io: Operands) -> hl.Func:
        start = io.offsets[io.channels + plane] + hl.min(io.first_row + y, io.last_row) * io.width * io.lanes
        wide = hl.Func("wide")
        stored = blend(io, io.columns, lane, lambda column: as_real(io.map(self.integer, start + column * io.lanes)))
        wide[lane, y, plane] = stored * io.reals[io.scales + 2 * plane] + io.reals[io.scales + 2 * plane + 1]
        (label,) = domain(self.classes)
        logit = blend(io, io.rows, x, lambda row: wide[lane, hl.clamp(row - io.first_row, 0, SOURCE_ROWS - 1), label])
        best = hl.Func("best")
        best[lane, x] = hl.Float(32).min(), 0
        better = logit > best[lane, x][0]
        best[lane, x] = hl.select(better, logit, best[lane, x][0]), hl.select(better, label, best[lane, x][1])
        result = hl.Func("result")
        result[lane, x, y, plane] = hl.u8(best[lane, x][1])

        result.split(lane, _tile, lane, self.pixels, hl.TailStrategy.ShiftInwards).reorder(lane, x, _tile).vectorize(
            lane
        )
        # "Register" is the stack, whatever the size. With "Stack", Halide would allocate for 29 classes or more.
        wide.compute_at(result, _tile).store_in(hl.MemoryType.Register).vectorize(lane)
        wide.bound_storage(y, SOURCE_ROWS)
        best.compute_at(result, x).vectorize(lane).update().vectorize(lane)
        return result
