"""A lowered network: constants, and for each thread a table of kernel calls. It holds no pointers."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.executors.workspace import ALIGNMENT

from .operands import ARGUMENT_COUNT, REGION, Kernel

# The blocks of memory that a run is given. The outputs follow these.
CONSTANTS, ARENA, INPUT, FIRST_OUTPUT = range(4)

STEP = np.dtype(
    [
        ("kernel", "i4"),
        ("waits_for", "i4"),  # how many steps, over all threads, must be done first
        ("source", "i4"),  # a block
        ("result", "i4"),
        ("offset", "i4"),  # of the result in its block, in bytes
        ("arguments", "i4", ARGUMENT_COUNT),  # the rest of its region, and then the kernel's own
    ]
)


class Region(NamedTuple):
    """Where a kernel writes."""

    offset: int
    width: int
    height: int
    planes: int
    row_step: int  # in elements
    plane_step: int
    block: int = ARENA


class Step(NamedTuple):
    """One call of a kernel, with a value for each of its ``SCALARS``. ``source`` is the block that it reads."""

    kernel: Kernel
    region: Region
    scalars: dict[str, int]
    source: int = ARENA


class Constants:
    """The block of weights and tables. Equal arrays are stored once."""

    def __init__(self) -> None:
        self._content = bytearray()
        self._starts: dict[tuple[str, bytes], int] = {}

    def block(self) -> bytes:
        """All of them, and a margin, since a convolution loads one word's weights more than it uses."""
        return bytes(self._content + bytes(8 * ALIGNMENT))

    def add(self, values: np.ndarray, dtype: str = "f4") -> int:
        """Store ``values``, and return the index of the first."""
        packed = np.ascontiguousarray(values, dtype).tobytes()
        # A layer's tiles read the same offsets, and programs for other numbers of threads the same weights.
        if (dtype, packed) not in self._starts:
            self._content += bytes(-len(self._content) % (4 if dtype == "i4" else ALIGNMENT))
            self._starts[dtype, packed] = len(self._content) // np.dtype(dtype).itemsize
            self._content += packed
        return self._starts[dtype, packed]


@dataclass
class Program:
    """All the steps for one image, and the memory that they need."""

    threads: int
    constants: Constants = field(default_factory=Constants)
    arena_bytes: int = 0
    phases: list[list[list[Step]]] = field(default_factory=list)  # by phase, then thread; all wait between phases

    @property
    def kernels(self) -> list[Kernel]:
        """Each distinct kernel, in order of first use. The tables refer to them by index."""
        return list(dict.fromkeys(step.kernel for phase in self.phases for steps in phase for step in steps))

    def tables(self) -> list[np.ndarray]:
        """For each thread, its steps as the array of ``STEP`` that the driver walks."""
        number = {kernel: index for index, kernel in enumerate(self.kernels)}
        rows: list[list[list[int]]] = [[] for _ in range(self.threads)]
        done = 0
        for phase in self.phases:
            for thread_rows, steps in zip(rows, phase, strict=False):
                thread_rows += [_row(step, number[step.kernel], done) for step in steps]
            done += sum(map(len, phase))
        return [np.array(thread_rows, np.int32).ravel().view(STEP) for thread_rows in rows]


def _row(step: Step, kernel: int, waits_for: int) -> list[int]:
    arguments = [getattr(step.region, name) for name in REGION] + [step.scalars[name] for name in step.kernel.SCALARS]
    places = [step.source, step.region.block, step.region.offset]
    return [kernel, waits_for, *places, *arguments, *[0] * (ARGUMENT_COUNT - len(arguments))]
