"""This module runs a program in this process."""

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
        self.threads = program.threads
        self._arena_bytes = program.arena_bytes
        self._driver = load_driver()

        kernels = np.array([load_kernel(kernel, processor) for kernel in program.kernels], np.uintp)
        content = program.constants.block()
        constants = aligned_bytes(len(content))
        constants[:] = np.frombuffer(content, np.uint8)
        tables = program.tables()

        self._arrays = [kernels, constants, *tables]  # they own the memory at the addresses below
        self._kernels_address = kernels.ctypes.data
        self._constants_address = constants.ctypes.data
        self._tables = [(table.ctypes.data, len(table)) for table in tables]
        self._step_count = sum(len(table) for table in tables)

    def run(self, workspace: Workspace, addresses: Sequence[int], owners: object) -> None:
        """Run one image. ``addresses`` are those of the image and of its results, whose memory ``owners`` holds."""
        blocks = array("Q", [self._constants_address, workspace.arena(self._arena_bytes), *addresses])

        def run_thread(thread: int, done: int) -> None:
            table, length = self._tables[thread]
            blocks_address, _ = blocks.buffer_info()
            # Thread 0 returns when all have finished, which it learns by spinning: sleeping would cost 50 us.
            until = self._step_count if thread == 0 else 0
            self._driver(table, length, self._kernels_address, blocks_address, done, until)

        workspace.share(run_thread, self.threads, owners)
