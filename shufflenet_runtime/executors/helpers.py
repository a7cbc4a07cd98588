"""Threads that share a caller's work."""

import _thread
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue
from typing import Any


class Helpers:
    """``ThreadPoolExecutor`` takes no work once the main thread has returned, though a camera's thread may go on."""

    def __init__(self, count: int) -> None:
        self._jobs: SimpleQueue[Any] = SimpleQueue()
        self._unstarted = count

    def submit(self, function: Callable[..., None], *arguments: Any) -> Future[None]:
        if self._unstarted:
            self._unstarted -= 1
            weakref.finalize(self, self._jobs.put, None)  # first, so that an interruption leaves no thread behind
            _thread.start_new_thread(_serve, (self._jobs,))  # one step, unlike Thread.start, which a signal can break
        self._jobs.put((future := Future[None](), partial(function, *arguments)))
        return future


def _serve(jobs: SimpleQueue[Any]) -> None:
    for future, job in iter(jobs.get, None):
        try:
            future.set_result(job())
        except BaseException as error:
            future.set_exception(error)
        del future, job  # they would keep alive the owner whose end stops this thread
