"""MMEngine's distributed launch assumes GPUs. These are its two steps for a CPU."""

import os
import subprocess

import torch.distributed
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from torch import nn


def join_on_cpu(launcher: str) -> None:
    """Start a Gloo process group, from torchrun's variables or, if ``launcher`` is "slurm", from Slurm's."""
    if launcher == "slurm":
        os.environ.update(RANK=os.environ["SLURM_PROCID"], WORLD_SIZE=os.environ["SLURM_NTASKS"])
        os.environ.setdefault("MASTER_PORT", "29500")
        if "MASTER_ADDR" not in os.environ:
            hosts = subprocess.check_output(["scontrol", "show", "hostname", os.environ["SLURM_NODELIST"]])
            os.environ["MASTER_ADDR"] = hosts.decode().split()[0]
    torch.distributed.init_process_group("gloo")


def wrap_on_cpu(model: nn.Module, find_unused_parameters: bool) -> nn.Module:
    """Return ``model`` under DistributedDataParallel, with no device ids and with plain BatchNorm for SyncBN."""
    model = revert_sync_batchnorm(model)  # SyncBN refuses a CPU
    return MMDistributedDataParallel(
        module=model, broadcast_buffers=False, find_unused_parameters=find_unused_parameters
    )
