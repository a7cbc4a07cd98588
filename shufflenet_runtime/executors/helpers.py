"""Provides the threads that share a caller's work."""

import _thread
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from queue import SimpleQueue

_Job = tuple[Future[None], Callable[[], None]]


class Helpers:
    """A pool of threads, which start as they are needed and end when the pool is collected.

    ``ThreadPoolExecutor`` will not do. It takes no work once the main thread has returned, though a camera's thread may
    go on.

    Args:
        count: The most threads that the pool starts.
    """

    def __init__(self, count: int) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()  # None ends one thread
        self._unstarted = count

    def submit(self, function: Callable[..., None], *arguments: object) -> Future[None]:
        """Have a thread call a function, and return the future that tells when it has finished.

        Args:
            function: The function to call.
            arguments: Its arguments, which stay alive until it has returned.
        """
        if self._unstarted:
            self._unstarted -= 1
            weakref.finalize(self, self._jobs.put, None)  # first, so that an interruption leaves no thread behind
            _thread.start_new_thread(_serve, (self._jobs,))  # one step, unlike Thread.start, which a signal can break
        future = Future[None]()
        self._jobs.put((future, partial(function, *arguments)))
        return future


def _serve(jobs: SimpleQueue[_Job | None]) -> None:
    for future, function in iter(jobs.get, None):
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)
        del future, function  # they would keep alive the pool, whose end stops this thread
