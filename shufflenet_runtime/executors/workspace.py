"""Provides the memory and the threads that one caller needs while the kernels run."""

import os
from collections.abc import Callable

import numpy as np

from .helpers import Helpers

ALIGNMENT = 64  # bytes in a cache line
_ALL_STEPS_DONE = 1 << 30  # more than any network has


def aligned_bytes(count: int) -> np.ndarray:
    """Return an array of this many zero bytes, which starts on a cache line."""
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + count]


class Workspace:
    """An arena for the maps between layers, and the threads that help one caller.

    Args:
        helpers: The number of threads besides the caller's.
    """

    def __init__(self, helpers: int) -> None:
        self.process = os.getpid()  # its threads do not survive a fork
        self.pool = Helpers(helpers)
        self._arena = aligned_bytes(0)
        self._arena_address = 0
        self._step_counter = aligned_bytes(ALIGNMENT).view(np.int32)  # it has a cache line to itself
        self._step_counter_address = self._step_counter.ctypes.data

    def arena(self, size: int) -> int:
        """Return the address of the arena, after growing it to at least ``size`` bytes."""
        if len(self._arena) < size:
            self._arena = aligned_bytes(size)
            self._arena_address = self._arena.ctypes.data
        return self._arena_address

    def share(self, run: Callable[[int, int], None], threads: int, in_use: object) -> None:
        """Call a function on several threads at once. The caller's thread is number 0.

        Args:
            run: The function. It takes a thread's number, and the address of the threads' count of finished steps.
            threads: The number of threads, with the caller's.
            in_use: The owner of whatever else ``run`` reads or writes. A signal can end the caller's part at any line,
                so each helper holds on to this, and to the workspace, until it has finished.
        """
        self._step_counter[0] = 0
        try:
            for thread in range(1, threads):
                self.pool.submit(self._help, run, thread, in_use)
            run(0, self._step_counter_address)
        except BaseException:  # the helpers must not wait for steps that will never run
            self._step_counter[0] = _ALL_STEPS_DONE
            raise

    def _help(self, run: Callable[[int, int], None], thread: int, in_use: object) -> None:
        """Do a helper's share. ``in_use`` is an argument only so that it stays alive meanwhile."""
        run(thread, self._step_counter_address)


class Workspaces:
    """The workspaces that no caller is using. It needs no lock, and so is safe to fork.

    Args:
        helpers: The number of helper threads in each workspace.
    """

    def __init__(self, helpers: int) -> None:
        self._helpers = helpers
        self._idle: list[Workspace] = []

    def take(self) -> Workspace:
        """Return an idle workspace, or else a new one. Those from before a fork are dropped."""
        while True:
            try:
                workspace = self._idle.pop()  # one step, so two threads cannot take the same one
            except IndexError:
                return Workspace(self._helpers)
            if workspace.process == os.getpid():
                return workspace

    def give_back(self, workspace: Workspace) -> None:
        """Keep a workspace for the next caller. Give back only one whose run has ended well."""
        self._idle.append(workspace)
