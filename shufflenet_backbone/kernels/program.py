"""A program is a lowered network: its constants, and a table of kernel calls for each thread. It holds no pointers."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.executors.workspace import ALIGNMENT

from .operands import ARGUMENT_COUNT, REGION, Kernel

FLOAT_BYTES = 4

# These number the blocks of memory that a run is given. Each output has a block of its own.
CONSTANTS, ARENA, INPUT, FIRST_OUTPUT = range(4)

STEP = np.dtype(
    [
        ("kernel", "i4"),  # its index in the program's kernels
        ("waits_for", "i4"),  # how many steps, over all threads, must be done first
        ("source", "i4"),  # the block that it reads
        ("result", "i4"),  # the block that it writes
        ("offset", "i4"),  # of the result in its block, in bytes
        ("arguments", "i4", ARGUMENT_COUNT),  # the rest of its region, and then the kernel's scalars
    ]
)


class Region(NamedTuple):
    """The part of a block that a kernel writes."""

    offset: int  # in bytes
    width: int
    height: int
    planes: int
    row_step: int  # in elements
    plane_step: int  # in elements
    block: int = ARENA


class Step(NamedTuple):
    """One call of a kernel, with a value for each of its ``SCALARS``. ``source`` is the block that it reads."""

    kernel: Kernel
    region: Region
    scalars: dict[str, int]
    source: int = ARENA


Phase = list[list[Step]]  # each thread's steps. All threads finish one phase before any starts the next


class Constants:
    """The block of weights and tables. Equal arrays are stored once."""

    def __init__(self) -> None:
        self._content = bytearray()
        self._starts: dict[tuple[str, bytes], int] = {}

    def block(self) -> bytes:
        """Return the whole block. It ends in a margin, since a convolution loads one word's weights too many."""
        return bytes(self._content + bytes(8 * ALIGNMENT))

    def add(self, values: np.ndarray, dtype: str = "f4") -> int:
        """Store ``values`` as ``dtype``, and return the offset of the first, in elements of that type."""
        packed = np.ascontiguousarray(values, dtype).tobytes()
        # Repeats are common: a layer's tiles read the same offsets, and a library's programs the same weights.
        if (dtype, packed) not in self._starts:
            alignment = 4 if dtype == "i4" else ALIGNMENT  # offsets are read one by one, and the rest as vectors
            self._content += bytes(-len(self._content) % alignment)
            self._starts[dtype, packed] = len(self._content) // np.dtype(dtype).itemsize
            self._content += packed
        return self._starts[dtype, packed]


@dataclass
class Program:
    """All the steps for one image, and the memory that they need."""

    threads: int
    constants: Constants = field(default_factory=Constants)
    arena_bytes: int = 0
    phases: list[Phase] = field(default_factory=list)

    @property
    def kernels(self) -> list[Kernel]:
        """The distinct kernels, in order of first use. The tables refer to them by index."""
        used = [step.kernel for phase in self.phases for steps in phase for step in steps]
        return list(dict.fromkeys(used))

    def tables(self) -> list[np.ndarray]:
        """Return each thread's steps as the array of ``STEP`` that the driver walks."""
        kernel_index = {kernel: index for index, kernel in enumerate(self.kernels)}
        rows_by_thread: list[list[list[int]]] = [[] for _ in range(self.threads)]
        earlier_steps = 0
        for phase in self.phases:
            for thread, steps in enumerate(phase):
                rows_by_thread[thread] += [_row(step, kernel_index[step.kernel], earlier_steps) for step in steps]
            earlier_steps += sum(len(steps) for steps in phase)
        return [np.array(rows, np.int32).ravel().view(STEP) for rows in rows_by_thread]


def _row(step: Step, kernel: int, waits_for: int) -> list[int]:
    """Return the step's integers, in the order of ``STEP``."""
    arguments = [getattr(step.region, name) for name in REGION]
    arguments += [step.scalars[name] for name in step.kernel.SCALARS]
    arguments += [0] * (ARGUMENT_COUNT - len(arguments))
    return [kernel, waits_for, step.source, step.region.block, step.region.offset, *arguments]
