"""What every kernel has in common: its arguments, and how it reads and writes pixels."""

from collections.abc import Sequence
from typing import ClassVar

from .instructions import narrow, widen
from .ir import FLOAT, Function, Pointer, Value
from .processor import Processor
from .vectors import runs, split

# Every kernel's first arguments describe the region that it writes. The two steps are in elements.
REGION = ("width", "height", "planes", "row_step", "plane_step")
ARGUMENT_COUNT = 17


class Operands:
    """A kernel's inputs and outputs, which its definition calls ``io``, and the function that it is written into.

    All kernels take the same four pointers: to a block of memory to read, to the constants, to the place to write, and
    to some integer arguments. They check no bounds, since lowering has worked out every offset.
    """

    def __init__(self, processor: Processor, scalar_names: tuple[str, ...]) -> None:
        self.processor = processor
        self.lanes = processor.lanes
        self.code = Function(("source", "constants", "result", "arguments"), processor.pointer_bits)
        self.float_constants = Pointer(self.code.parameters["constants"], FLOAT)
        self.int_constants = self.float_constants.bitcast("i32")
        self._argument_names = (*REGION, *scalar_names)
        assert len(self._argument_names) <= ARGUMENT_COUNT

    def argument(self, name: str) -> Value:
        """Load an integer argument. Loading each where it is used leaves the registers to the inner loops."""
        arguments = Pointer(self.code.parameters["arguments"], "i32")
        return (arguments + self._argument_names.index(name)).load_index()

    def element(self, integer: bool) -> str:
        """Return the type in which a map holds one value: a stored 8-bit value if ``integer``, or else FP32."""
        return f"i{8 * self.processor.integer_bytes}" if integer else FLOAT

    def memory(self, block: str, integer: bool) -> Pointer:
        """Return the start of the ``source``, the ``constants`` or the ``result``."""
        return Pointer(self.code.parameters[block], self.element(integer))

    def source_plane(self, integer: bool, table: str, plane: Value | int) -> Pointer:
        """Return the start of a plane of the source. The argument named ``table`` locates the planes' offsets."""
        entry = self.int_constants + (self.argument(table) + plane)
        return self.memory("source", integer) + entry.load_index()

    def result_row(self, integer: bool, plane: Value | int, y: Value | int = 0) -> Pointer:
        """Return the start of row ``y`` in a plane of the result."""
        plane_start = self.memory("result", integer) + self.argument("plane_step") * plane
        return plane_start + self.argument("row_step") * y

    def plane_constants(self, table: str, plane: Value | int, count: int) -> list[Value]:
        """Load a plane's ``count`` vectors from the table of floats that the argument named ``table`` locates."""
        start = self.float_constants + self.argument(table) + plane * (count * self.lanes)
        return [(start + index * self.lanes).load(self.lanes) for index in range(count)]

    def read(self, first: Pointer, count: int) -> list[Value]:
        """Load ``count`` neighbouring pixels of a plane as floats, with no scale or zero point applied."""
        integer = first.element != FLOAT
        pixels = []
        for run in runs(count, self.processor.word_width(integer)):
            values = (first + run.start * self.lanes).load(len(run) * self.lanes)
            if integer:
                values = widen(self.processor, values).cast("sitofp", FLOAT)
            pixels += split(values, self.lanes)
        return pixels

    def read_pixel(self, address: Pointer) -> Value:
        """Load one pixel of a plane as floats, with no scale or zero point applied."""
        return self.read(address, 1)[0]

    def write(self, first: Pointer, pixels: Sequence[Value]) -> None:
        """Store vectors of floats as neighbouring pixels of a plane."""
        integer = first.element != FLOAT
        for run in runs(len(pixels), self.processor.word_width(integer)):
            values = pixels[run.start : run.stop]
            stored = narrow(self.processor, values) if integer else values[0]
            (first + run.start * self.lanes).store(stored)


class Kernel:
    """The base of every kernel. A kernel is a frozen dataclass whose fields are all that is fixed in its code.

    Sizes and offsets are arguments at run time, so one compiled kernel serves many layers.
    """

    SCALARS: ClassVar[tuple[str, ...]]  # the names of its integer arguments, which follow those in REGION

    def define(self, io: Operands) -> None:
        """Assert the kernel's preconditions, and then write its code into ``io.code``."""
        raise NotImplementedError
