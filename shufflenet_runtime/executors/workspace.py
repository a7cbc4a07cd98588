"""The memory and the threads that one caller needs while the kernels run."""

import contextlib
import os
from collections.abc import Callable

import numpy as np

from .helpers import Helpers

ALIGNMENT = 64


def aligned_bytes(count: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    memory = np.zeros(count + ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % ALIGNMENT :][:count]


class Workspace:
    """An arena for the maps between layers, and helper threads."""

    def __init__(self, helpers: int) -> None:
        self.process = os.getpid()  # its threads do not survive a fork
        self.pool = Helpers(helpers)
        self._arena = aligned_bytes(0)
        self._done = aligned_bytes(ALIGNMENT).view(np.int32)  # a cache line to itself
        self._arena_address, self._done_address = 0, self._done.ctypes.data

    def arena(self, size: int) -> int:
        """The address of at least so many bytes."""
        if len(self._arena) < size:
            self._arena = aligned_bytes(size)
            self._arena_address = self._arena.ctypes.data
        return self._arena_address

    def share(self, run: Callable[[int, int], None], threads: int, in_use: object) -> None:
        """Call ``run`` on each thread, with its number and the address of their count of finished steps.

        ``in_use`` owns whatever else ``run`` reads or writes. A signal can end the caller's part at any line, so each
        helper holds on to that, and to this workspace, until it has finished.
        """
        self._done[0] = 0
        try:
            for thread in range(1, threads):
                self.pool.submit(self._help, run, thread, in_use)
            run(0, self._done_address)
        except BaseException:  # the helpers must not wait for steps that will never run
            self._done[0] = 1 << 30
            raise

    def _help(self, run: Callable[[int, int], None], thread: int, in_use: object) -> None:
        run(thread, self._done_address)


class Workspaces:
    """Those that no caller is using. It needs no lock, and so is safe to fork."""

    def __init__(self, helpers: int) -> None:
        self._helpers, self._idle = helpers, list[Workspace]()

    def take(self) -> Workspace:
        """An idle one, or else a new one."""
        with contextlib.suppress(IndexError):
            while (workspace := self._idle.pop()).process != os.getpid():
                pass
            return workspace
        return Workspace(self._helpers)

    def give_back(self, workspace: Workspace) -> None:
        """For the next caller, once its run has ended well."""
        self._idle.append(workspace)
