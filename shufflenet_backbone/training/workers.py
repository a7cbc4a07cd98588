"""How a loader's worker processes start, and when they stop."""

import mmap
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler

import torch
from mmengine.registry import FUNCTIONS
from torch.multiprocessing.reductions import reduce_tensor

SMALL_TENSOR_BYTES = 1 << 16

# Each run in progress has one byte here, in memory that its forked workers share. The byte is true until the run ends.
_keep_alive_flags: list[mmap.mmap] = []


@contextmanager
def workers_kept_alive() -> Iterator[None]:
    """Make the workers that start within this context ignore SIGTERM until it ends.

    Slurm and systemd send SIGTERM to every process, and the trainer cannot save once a worker has died.
    """
    flag = mmap.mmap(-1, 1)
    flag[0] = True
    _keep_alive_flags.append(flag)
    try:
        yield
    finally:
        flag[0] = False
        _keep_alive_flags.pop()


@FUNCTIONS.register_module()
def start_worker(worker: int) -> None:
    """Set up a worker so that it leaves stopping to the trainer, and sends small tensors by value.

    Args:
        worker: The worker's number, which a loader gives to its ``worker_init_fn``.
    """
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # a process group of its own is out of Ctrl-C's reach
    if _keep_alive_flags:
        signal.signal(signal.SIGTERM, _exit_unless_kept_alive)
    ForkingPickler.register(torch.Tensor, _pickle_tensor)


def _exit_unless_kept_alive(number: int, frame: object) -> None:
    flag = _keep_alive_flags[-1]
    if not flag[0]:
        os._exit(0)


def _pickle_tensor(tensor: torch.Tensor) -> tuple[Callable[..., torch.Tensor], tuple[object, ...]]:
    """Pickle boxes and labels by value. PyTorch would open a connection and map shared memory for each of them."""
    if tensor.nbytes < SMALL_TENSOR_BYTES and tensor.dtype != torch.bfloat16:  # NumPy has no bf16
        return torch.from_numpy, (tensor.numpy(force=True),)
    return reduce_tensor(tensor)
