"""What every kernel has in common: its arguments, and how it reads and writes pixels."""

from collections.abc import Sequence
from typing import ClassVar

from .instructions import narrowed, widened
from .ir import FLOAT, Function, Pointer, Value
from .processor import Processor
from .vectors import parted, runs

REGION = ("width", "height", "planes", "row_step", "plane_step")  # of the result; the steps are in elements
ARGUMENT_COUNT = 17


class Operands:
    """The one signature of all kernels: a block to read, the constants, where to write, and some integers.

    Lowering has worked out every offset, and vouches for it.
    """

    def __init__(self, processor: Processor, scalar_names: tuple[str, ...]) -> None:
        self.processor, self.lanes = processor, processor.lanes
        self.code = Function(("source", "constants", "result", "arguments"), processor.pointer_bits)
        self.reals, self.offsets = (Pointer(self.code.parameters["constants"], kind) for kind in (FLOAT, "i32"))
        self._names = (*REGION, *scalar_names)

    def __getattr__(self, name: str) -> Value:
        """An integer argument. It is loaded where it is used, which leaves the registers to the inner loops."""
        return (Pointer(self.code.parameters["arguments"], "i32") + self._names.index(name)).index()

    def memory(self, block: str, integer: bool) -> Pointer:
        """The ``source``, the ``constants`` or the ``result``, as stored 8-bit values or as FP32."""
        return Pointer(self.code.parameters[block], f"i{8 * self.processor.integer_bytes}" if integer else FLOAT)

    def source_plane(self, integer: bool, listed_at: Value) -> Pointer:
        """The start of the plane whose offset is at that place in the constants."""
        return self.memory("source", integer) + (self.offsets + listed_at).index()

    def result_at(self, integer: bool, plane: Value | int, y: Value | int = 0) -> Pointer:
        """The start of a row of the result."""
        return self.memory("result", integer) + self.plane_step * plane + self.row_step * y

    def by_channel(self, table: Value, plane: Value | int, rows: int) -> list[Value]:
        """A plane's part of a table of reals, which has ``rows`` vectors for each."""
        start = self.reals + table + plane * (rows * self.lanes)
        return [(start + row * self.lanes).load(self.lanes) for row in range(rows)]

    def read(self, first: Pointer, count: int = 1) -> list[Value]:
        """Neighbouring pixels of a plane as floats, with no scale or zero point applied."""
        pixels = []
        for run in runs(count, self.processor.word_width(first.element != FLOAT)):
            stored = (first + run.start * self.lanes).load(len(run) * self.lanes)
            real = stored if first.element == FLOAT else widened(self.processor, stored).cast("sitofp", FLOAT)
            pixels += parted(real, self.lanes)
        return pixels

    def write(self, first: Pointer, pixels: Sequence[Value]) -> None:
        """Store floats as neighbouring pixels of a plane."""
        for run in runs(len(pixels), self.processor.word_width(first.element != FLOAT)):
            values = pixels[run.start : run.stop]
            stored = values[0] if first.element == FLOAT else narrowed(self.processor, values)
            (first + run.start * self.lanes).store(stored)


class Kernel:
    """A frozen dataclass of all that is fixed at compile time. Sizes and offsets are arguments."""

    SCALARS: ClassVar[tuple[str, ...]]

    def define(self, io: Operands) -> None:
        """Write its code."""
        raise NotImplementedError
