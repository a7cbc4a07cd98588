"""What a loader's worker does as it starts."""

import os
import signal
import threading
from multiprocessing.reduction import ForkingPickler
from typing import Any

import torch
from mmengine.registry import FUNCTIONS
from torch.multiprocessing.reductions import reduce_tensor

SMALL_TENSOR = 1 << 16  # bytes


@FUNCTIONS.register_module()
def start_worker(worker: int) -> None:
    # Workers must outlive a request to stop, until the trainer has saved: PyTorch raises an error when one dies.
    if hasattr(os, "setpgrp"):
        os.setpgrp()  # Ctrl-C reaches the whole group
    if hasattr(signal, "sigwaitinfo"):  # Slurm and systemd signal every process
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        threading.Thread(target=_exit_when_the_parent_says, daemon=True).start()
    ForkingPickler.register(torch.Tensor, _handed_over)


def _exit_when_the_parent_says() -> None:
    while signal.sigwaitinfo({signal.SIGTERM}).si_pid != os.getppid():
        pass
    os._exit(0)


def _handed_over(tensor: torch.Tensor) -> Any:
    """Boxes and labels go by value. PyTorch would open a connection and map shared memory for each."""
    if tensor.nbytes < SMALL_TENSOR and tensor.dtype != torch.bfloat16:  # which NumPy lacks
        return torch.from_numpy, (tensor.numpy(force=True),)
    return reduce_tensor(tensor)
