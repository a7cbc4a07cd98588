"""What a loader's worker does as it starts."""

import mmap
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from mmengine.registry import FUNCTIONS
from torch.multiprocessing.reductions import reduce_tensor

SMALL_TENSOR = 1 << 16  # bytes

_needed: list[mmap.mmap] = []  # while training, a flag that forked workers share


@contextmanager
def workers_kept_alive() -> Iterator[None]:
    """Slurm and systemd send SIGTERM to every process, and the trainer cannot save once a worker has died."""
    _needed.append(flag := mmap.mmap(-1, 1))
    flag[0] = True
    try:
        yield
    finally:
        _needed.pop()[0] = False


@FUNCTIONS.register_module()
def start_worker(worker: int) -> None:
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # out of Ctrl-C's reach
    if _needed:
        signal.signal(signal.SIGTERM, lambda *_: _needed[-1][0] or os._exit(0))
    ForkingPickler.register(torch.Tensor, _handed_over)


def _handed_over(tensor: torch.Tensor) -> Any:
    """Boxes and labels go by value. PyTorch would open a connection and map shared memory for each."""
    if tensor.nbytes < SMALL_TENSOR and tensor.dtype != torch.bfloat16:  # which NumPy lacks
        return torch.from_numpy, (tensor.numpy(force=True),)
    return reduce_tensor(tensor)
