"""The kernels that pool, combine and resize planes."""

from collections.abc import Callable
from dataclasses import dataclass

from .epilogue import Epilogue
from .ir import FLOAT, Type, Value, Variable
from .operands import Kernel, Operands


@dataclass(frozen=True)
class Total(Kernel):
    """The sum over a map. Its epilogue makes that a mean."""

    integer: bool
    epilogue: Epilogue

    SCALARS = ("source_planes", "source_height", "source_width", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        zero, width = io.code.constant(Type(FLOAT, io.lanes), 0), io.source_width
        with io.code.loop(io.planes) as plane:
            source, total = io.source_plane(self.integer, io.source_planes + plane), Variable(zero)
            with io.code.loop(io.source_height) as y:
                row_total = Variable(zero)  # two levels keep the rounding error small
                with io.code.loop(width) as x:
                    row_total.set(row_total.get() + io.read(source + (y * width + x) * io.lanes)[0])
                total.set(total.get() + row_total.get())
            self.epilogue.writer(io, plane)(io.result_at(self.epilogue.integer, plane), [total.get()], 0)


@dataclass(frozen=True)
class Pair(Kernel):
    """The sum or product of two maps, or of a map and one pixel. Its table holds each one's scale and offset."""

    multiply: bool
    integer: tuple[bool, bool]
    epilogue: Epilogue

    SCALARS = ("source_planes", "start", "other_planes", "other_start", "other_step", "scales", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        with io.code.loop(io.planes) as plane:
            source = io.source_plane(self.integer[0], io.source_planes + plane) + io.start
            other = io.source_plane(self.integer[1], io.other_planes + plane) + io.other_start
            table, other_step = io.by_channel(io.scales, plane, 4), io.other_step
            result, write = io.result_at(self.epilogue.integer, plane), self.epilogue.writer(io, plane)
            with io.code.loop(io.width) as x:
                first = io.read(source + x * io.lanes)[0].times_plus(*table[:2])
                second = io.read(other + x * other_step)[0].times_plus(*table[2:])
                value = first * second if self.multiply else first + second
                write(result + x * io.lanes, [value], x)


class Taps:
    """One entry of a table that has two source positions, and the weight of the second, for each output position."""

    def __init__(self, io: Operands, table: Value, position: Value) -> None:
        start = table + position * 3
        self._sources = [(io.offsets + start + tap).index() for tap in (0, 1)]
        self._weight = (io.reals + start + 2).load().repeated(io.lanes)

    def blend(self, value_at: Callable[[Value], Value]) -> Value:
        """Interpolate between the values at its two positions."""
        first, second = map(value_at, self._sources)
        return (second - first).times_plus(self._weight, first)


@dataclass(frozen=True)
class Interpolate(Kernel):
    """Bilinear or nearest resizing, as its tables of ``Taps`` dictate."""

    integer: bool
    pixels: int  # written together
    epilogue: Epilogue

    SCALARS = ("source_planes", "source_width", "columns", "rows", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        with io.code.loop(io.planes) as plane, io.code.loop(io.height) as y:
            source, row_step = io.source_plane(self.integer, io.source_planes + plane), io.source_width * io.lanes
            down, result = Taps(io, io.rows, y), io.result_at(self.epilogue.integer, plane, y)

            def pixel(across: Taps) -> Value:
                return down.blend(
                    lambda row: across.blend(lambda at: io.read(source + row * row_step + at * io.lanes)[0])
                )

            with io.code.tiles(io.width, self.pixels) as x:
                pixels = [pixel(Taps(io, io.columns, x + offset)) for offset in range(self.pixels)]
                self.epilogue.writer(io, plane)(result + x * io.lanes, pixels, y * io.width + x)
