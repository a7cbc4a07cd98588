"""Forked copies of the test's process, for work that needs a process of its own but not a fresh interpreter.

A fresh one spends five seconds on imports. Use ``support.python`` where the imports, start-up or exit are the point.
"""

import multiprocessing
import os
import runpy
import sys

import torch

from tests.support import run


def fork(function, *arguments, **variables):
    """Start a process that calls the function, on one thread and with these environment variables added."""

    def call():
        torch.set_num_threads(1)  # a fork has none of its parent's thread pool
        os.environ.update(variables)
        function(*arguments)

    process = multiprocessing.get_context("fork").Process(target=call)
    process.start()
    return process


def finish(*processes):
    """Wait for the processes, and check that each succeeded. What they printed is in the test's own output."""
    try:
        for process in processes:
            process.join(500)
            assert process.exitcode == 0
    finally:
        for process in processes:
            process.kill()


def as_command(*arguments):
    """Run a ``shufflenet`` command, and exit with its status."""
    sys.exit(run(*arguments))


def as_script(path, *arguments):
    """Run a Python file as the main program."""
    sys.argv = [str(word) for word in (path, *arguments)]
    runpy.run_path(str(path), run_name="__main__")
