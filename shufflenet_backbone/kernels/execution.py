"""Running a program in this process."""

import os
from array import array
from collections.abc import Sequence
from concurrent.futures import wait

import numpy as np

from .helpers import Helpers
from .linker import load_driver, load_kernel
from .processor import Processor
from .program import Program, aligned_bytes


class Linked:
    """A program with its kernels loaded. It never changes, so any number of threads may run it."""

    def __init__(self, program: Program, processor: Processor) -> None:
        self.threads, self.arena_bytes = program.threads, program.arena_bytes
        self._driver = load_driver()
        self._arrays = [  # kept alive for the sake of their addresses
            np.array([load_kernel(kernel, processor) for kernel in program.kernels], np.uintp),
            aligned_bytes(len(program.constants.content)),
            *program.tables(),
        ]
        self._arrays[1][:] = np.frombuffer(program.constants.content, np.uint8)
        self._kernels, self.constants = (each.ctypes.data for each in self._arrays[:2])
        self._tables = [(table.ctypes.data, len(table)) for table in self._arrays[2:]]
        self._step_count = sum(count for _, count in self._tables)

    def run_thread(self, thread: int, blocks: int, done: int) -> None:
        """Thread 0 returns when all have finished, which it learns by spinning: sleeping would cost 50 us."""
        self._driver(*self._tables[thread], self._kernels, blocks, done, 0 if thread else self._step_count)


class Workspace:
    """What one caller needs for itself while it runs a program: an arena, and helper threads."""

    def __init__(self, helpers: int) -> None:
        self.process = os.getpid()  # its threads do not survive a fork
        self.pool = Helpers(helpers)
        self._arena = aligned_bytes(0)
        self._done = aligned_bytes(64).view(np.int32)  # a cache line to itself
        self._arena_address, self._done_address = 0, self._done.ctypes.data

    def run(self, program: Linked, tensors: Sequence[int]) -> None:
        """``tensors`` are the addresses of one image and of its results."""
        if len(self._arena) < program.arena_bytes:
            self._arena = aligned_bytes(program.arena_bytes)
            self._arena_address = self._arena.ctypes.data
        blocks = array("Q", [program.constants, self._arena_address, *tensors])
        addresses = blocks.buffer_info()[0], self._done_address
        self._done[0] = 0
        helpers = []
        try:
            for thread in range(1, program.threads):
                helpers.append(self.pool.submit(program.run_thread, thread, *addresses))
            program.run_thread(0, *addresses)
        except BaseException:  # Ctrl-C: the helpers must not wait for steps that will never run
            self._done[0] = 1 << 30
            wait(helpers)
            raise
