"""What a loader's worker does as it starts."""

import mmap
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler

import torch
from mmengine.registry import FUNCTIONS
from torch.multiprocessing.reductions import reduce_tensor

SMALL_TENSOR = 1 << 16  # bytes

_keep_alive: list[mmap.mmap] = []  # while training, a flag that forked workers share


@contextmanager
def workers_kept_alive() -> Iterator[None]:
    """Slurm and systemd send SIGTERM to every process, and the trainer cannot save once a worker has died."""
    _keep_alive.append(flag := mmap.mmap(-1, 1))
    flag[0] = True
    try:
        yield
    finally:
        _keep_alive.pop()[0] = False


@FUNCTIONS.register_module()
def start_worker(worker: int) -> None:
    """A ``worker_init_fn`` that leaves stopping to the trainer, and sends small tensors by value."""
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # out of Ctrl-C's reach
    if _keep_alive:
        signal.signal(signal.SIGTERM, _exit_unless_kept_alive)
    ForkingPickler.register(torch.Tensor, _pickle_tensor)


def _exit_unless_kept_alive(number: int, frame: object) -> None:
    if not _keep_alive[-1][0]:
        os._exit(0)


def _pickle_tensor(tensor: torch.Tensor) -> tuple[Callable[..., torch.Tensor], tuple[object, ...]]:
    """Boxes and labels go by value. PyTorch would open a connection and map shared memory for each."""
    if tensor.nbytes < SMALL_TENSOR and tensor.dtype != torch.bfloat16:  # which NumPy lacks
        return torch.from_numpy, (tensor.numpy(force=True),)
    return reduce_tensor(tensor)
