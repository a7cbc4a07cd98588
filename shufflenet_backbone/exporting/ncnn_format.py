"""``--format ncnn``, through pnnx."""

import copy
import subprocess
import tempfile
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import nn

from shufflenet_runtime.executors import ncnn as ncnn_executor

from ..backbone import ChannelShuffle
from ..compat.torchscript import save_traced
from ..errors import InputError
from .job import Job, Written

PRECISIONS = ("fp32", "fp16")
STOPS_AT_SCORES = True  # pnnx's ncnn back end has no argmax


def _with_known_shuffles(module: nn.Module) -> nn.Module:
    """pnnx makes one ncnn layer of PyTorch's own shuffle."""
    module = copy.deepcopy(module).eval()
    for unit in list(module.modules()):
        if isinstance(shuffle := getattr(unit, "shuffle", None), ChannelShuffle):
            unit.shuffle = nn.ChannelShuffle(shuffle.groups) if shuffle.groups > 1 else nn.Identity()
    return module


def write(job: Job) -> Written:
    """Write ``model.param`` and ``model.bin``."""
    pixels = torch.zeros(1, 3, job.size.height, job.size.width)
    param, weights = job.folder / "model.param", job.folder / "model.bin"
    if (converter := find_spec("pnnx")) is None or converter.origin is None:
        raise ModuleNotFoundError(name="pnnx")
    with tempfile.TemporaryDirectory() as scratch:
        save_traced(_with_known_shuffles(job.module), pixels, Path(scratch, "model.pt"))
        shape, half = ",".join(map(str, pixels.shape)), int(job.precision == "fp16")
        command = [str(Path(converter.origin).with_name("pnnx")), "model.pt", f"inputshape=[{shape}]", f"fp16={half}"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise InputError(f"pnnx could not convert the model: {done.stderr[-300:]}")
        for file in (param, weights):
            file.write_bytes(Path(scratch, f"model.ncnn{file.suffix}").read_bytes())

    net, names = ncnn_executor.load(job.folder, 1), tuple(f"out{index}" for index in range(len(job.spec.outputs)))
    return Written(
        replace(job.spec, outputs=names),
        "in0: float, RGB x height x width, from 0 to 255, as Mat::from_pixels gives",
        "ran it in ncnn",
        lambda pixels: ncnn_executor.extract(net, pixels, names),
    )
