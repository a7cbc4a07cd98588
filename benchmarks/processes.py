"""Giving a contender a process of its own, and reading how much memory a process uses. Both need Linux."""

import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")


def in_new_process(function: Callable[..., Result], *arguments: object) -> Result:
    """Return what a function gives in a new process, where no other contender's imports, patches or memory count.

    Args:
        function: A function at the top level of its module.
        arguments: Its arguments, which are pickled.
    """
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(field: str, process: int | str = "self") -> float:
    """Return one of Linux's figures for a process's memory.

    Args:
        field: Its name in ``/proc/PID/status`` or ``/proc/PID/smaps_rollup``. ``VmRSS`` is the resident size,
            ``VmHWM`` is the peak of that, and ``Private_Dirty`` is what the process has written and does not share.
        process: The process's id. By default, it is this process.
    """
    folder = Path(f"/proc/{process}")
    figures = (folder / "status").read_text() + (folder / "smaps_rollup").read_text()
    for line in figures.splitlines():
        if line.startswith(f"{field}:"):
            kilobytes = int(line.split()[1])
            return kilobytes / 1024
    raise LookupError(f"{folder} has no figure called {field}")
