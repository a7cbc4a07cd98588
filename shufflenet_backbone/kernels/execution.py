"""Running a program in this process."""

from array import array
from collections.abc import Sequence

import numpy as np

from shufflenet_runtime.executors.workspace import Workspace, aligned_bytes

from .linker import load_driver, load_kernel
from .processor import Processor
from .program import Program


class Linked:
    """A program with its kernels loaded. It never changes, so any number of threads may run it."""

    def __init__(self, program: Program, processor: Processor) -> None:
        self.threads, self.arena_bytes = program.threads, program.arena_bytes
        self._driver = load_driver()
        self._arrays = [  # kept alive for the sake of their addresses
            np.array([load_kernel(kernel, processor) for kernel in program.kernels], np.uintp),
            aligned_bytes(len(constants := program.constants.block())),
            *program.tables(),
        ]
        self._arrays[1][:] = np.frombuffer(constants, np.uint8)
        self._kernels, self.constants = (each.ctypes.data for each in self._arrays[:2])
        self._tables = [(table.ctypes.data, len(table)) for table in self._arrays[2:]]
        self._step_count = sum(count for _, count in self._tables)

    def run(self, workspace: Workspace, tensors: Sequence[int], owners: object) -> None:
        """Run one image. ``tensors`` are its address and those of its results, whose memory ``owners`` holds."""
        blocks = array("Q", [self.constants, workspace.arena(self.arena_bytes), *tensors])

        def run_thread(thread: int, done: int) -> None:
            # Thread 0 returns when all have finished, which it learns by spinning: sleeping would cost 50 us.
            until = 0 if thread else self._step_count
            self._driver(*self._tables[thread], self._kernels, blocks.buffer_info()[0], done, until)

        workspace.share(run_thread, self.threads, owners)
