"""The kernels between the caller's tensors and planes."""

from dataclasses import dataclass
from typing import Any

import halide as hl

from .operands import Kernel, Operands, as_byte, as_real, lane, plane, x, y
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

    def define(self, io: Operands) -> Any:
        channel = plane * self.width + lane
        source = hl.min(channel, self.channels - 1) * (io.channel_step if self.pixel_step == 1 else 1)
        value = as_real(io.map(self.source_integer, io.start + source + y * io.row_step + x * self.pixel_step))
        value = value * io.reals[io.scales + 2 * channel] + io.reals[io.scales + 2 * channel + 1]
        result = hl.Func("result")
        result[lane, x, y, plane] = as_byte(value) if self.integer else value

        result.output_buffer().dim(1).set_stride(self.width)
        result.bound(lane, 0, self.width).bound(plane, 0, -(-self.channels // self.width))
        return result.unroll(lane).vectorize(x, self.pixels, hl.TailStrategy.ShiftInwards)


@dataclass(frozen=True)
class Fill(Kernel):
    """Write the stored value that means zero, for padding."""

    width: int
    integer: bool

    SCALARS = ("zeros",)

    def define(self, io: Operands) -> Any:
        zero = io.reals[io.zeros + plane * self.width + lane]
        result = hl.Func("result")
        result[lane, x, y, plane] = as_byte(zero) if self.integer else zero

        result.output_buffer().dim(1).set_stride(self.width)
        return result.bound(lane, 0, self.width).vectorize(lane)


@dataclass(frozen=True)
class Emit(Kernel):
    """Gather channels into the caller's tensor, in which ``lane`` is the pixel and ``x`` the channel."""

    pixels: int  # to a vector
    integer: bool

    SCALARS = ("channels", "start", "scales")

    def define(self, io: Operands) -> Any:
        value = as_real(io.map(self.integer, io.offsets[io.channels + x] + io.start + lane * io.lanes))
        result = hl.Func("result")
        result[lane, x, y, plane] = value * io.reals[io.scales + 2 * x] + io.reals[io.scales + 2 * x + 1]

        return result.vectorize(lane, self.pixels, hl.TailStrategy.ShiftInwards)


@dataclass(frozen=True)
class Labels(Kernel):
    """Bilinear upsampling and argmax. ``lane`` is the column. Logits exist for one narrow strip at a time."""

    classes: int
    pixels: int  # to a vector
    integer: bool

    SCALARS = ("channels", "scales", "width", "columns", "rows", "first_row", "last_row")

    def define(self, io: Operands) -> Any:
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

        result.split(lane, _tile, lane, self.pixels, hl.TailStrategy.ShiftInwards).reorder(lane, x, _tile).vectorize(lane)
        wide.compute_at(result, _tile).store_in(hl.MemoryType.Stack).vectorize(lane)
        best.compute_at(result, x).vectorize(lane).update().vectorize(lane)
        return result
