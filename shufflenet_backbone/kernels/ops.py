"""The kernels that pool, combine and resize planes."""

from collections.abc import Callable
from dataclasses import dataclass

from .epilogue import Epilogue, PlaneWriter
from .ir import FLOAT, Type, Value, Variable
from .operands import Kernel, Operands

TAP_ENTRY_LENGTH = 3  # an entry of a resizing table holds two source positions, and the weight of the second


@dataclass(frozen=True)
class Total(Kernel):
    """The sum of all a map's pixels. The epilogue's scale turns that into their mean."""

    integer: bool  # the source is 8-bit
    epilogue: Epilogue

    SCALARS = ("source_planes", "source_height", "source_width", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        assert self.epilogue.scaled

        zero = io.code.constant(Type(FLOAT, io.lanes), 0)
        width = io.argument("source_width")
        with io.code.loop(io.argument("planes")) as plane:
            source = io.source_plane(self.integer, "source_planes", plane)
            total = Variable(zero)
            with io.code.loop(io.argument("source_height")) as y:
                row_total = Variable(zero)  # summing each row first keeps the rounding error small
                with io.code.loop(width) as x:
                    row_total.set(row_total.get() + io.read_pixel(source + (y * width + x) * io.lanes))
                total.set(total.get() + row_total.get())
            writer = PlaneWriter(self.epilogue, io, plane)
            writer.write(io.result_row(self.epilogue.integer, plane), [total.get()], first_pixel=0)


@dataclass(frozen=True)
class Pair(Kernel):
    """The sum or the product of two maps, or of a map and one pixel. It takes its region as one long row.

    For each plane, its table ``scales`` holds the source's scale and shift, and then the other map's.
    """

    multiply: bool
    source_is_integer: bool
    other_is_integer: bool
    epilogue: Epilogue

    SCALARS = ("source_planes", "start", "other_planes", "other_start", "other_step", "scales", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        assert self.epilogue.scaled or not self.epilogue.integer  # the operands are dequantised first

        with io.code.loop(io.argument("planes")) as plane:
            source = io.source_plane(self.source_is_integer, "source_planes", plane) + io.argument("start")
            other = io.source_plane(self.other_is_integer, "other_planes", plane) + io.argument("other_start")
            source_scale, source_shift, other_scale, other_shift = io.plane_constants("scales", plane, 4)
            other_step = io.argument("other_step")
            result = io.result_row(self.epilogue.integer, plane)
            writer = PlaneWriter(self.epilogue, io, plane)
            with io.code.loop(io.argument("width")) as x:
                first = io.read_pixel(source + x * io.lanes).fma(source_scale, source_shift)
                second = io.read_pixel(other + x * other_step).fma(other_scale, other_shift)
                value = first * second if self.multiply else first + second
                writer.write(result + x * io.lanes, [value], first_pixel=x)


class Taps:
    """The two source rows or columns that one row or column of a resized map lies between.

    Making one loads the entry for ``position`` from the resizing table that starts at ``table`` in the constants.
    """

    def __init__(self, io: Operands, table: Value, position: Value) -> None:
        entry = table + position * TAP_ENTRY_LENGTH
        self._first = (io.int_constants + entry + 0).load_index()
        self._second = (io.int_constants + entry + 1).load_index()
        self._weight = (io.float_constants + entry + 2).load().repeated(io.lanes)

    def blend(self, value_at: Callable[[Value], Value]) -> Value:
        """Interpolate between the values that ``value_at`` gives for the two positions."""
        first = value_at(self._first)
        second = value_at(self._second)
        return (second - first).fma(self._weight, first)


@dataclass(frozen=True)
class Interpolate(Kernel):
    """Resizing, which its tables ``rows`` and ``columns`` make bilinear or nearest.

    The region that it writes must be at least ``pixels`` wide.
    """

    integer: bool  # the source is 8-bit
    pixels: int  # that are written together
    epilogue: Epilogue

    SCALARS = ("source_planes", "source_width", "columns", "rows", *Epilogue.SCALARS)

    def define(self, io: Operands) -> None:
        assert self.pixels >= 1
        assert self.epilogue.scaled or not self.integer  # it blends stored values, which the epilogue dequantises

        with io.code.loop(io.argument("planes")) as plane, io.code.loop(io.argument("height")) as y:
            source = io.source_plane(self.integer, "source_planes", plane)
            source_row_step = io.argument("source_width") * io.lanes
            rows = Taps(io, io.argument("rows"), y)
            result = io.result_row(self.epilogue.integer, plane, y)

            def resized_pixel(columns: Taps) -> Value:
                def along_row(row: Value) -> Value:
                    return columns.blend(
                        lambda column: io.read_pixel(source + row * source_row_step + column * io.lanes)
                    )

                return rows.blend(along_row)

            with io.code.tiles(io.argument("width"), self.pixels) as x:
                pixels = [resized_pixel(Taps(io, io.argument("columns"), x + pixel)) for pixel in range(self.pixels)]
                writer = PlaneWriter(self.epilogue, io, plane)
                writer.write(result + x * io.lanes, pixels, y * io.argument("width") + x)
