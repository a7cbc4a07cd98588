"""Writes ``--format ncnn``, through ncnn's converter pnnx."""

import copy
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import torch
from torch import nn

from shufflenet_runtime.executors import ncnn as ncnn_executor

from ..backbone import ChannelShuffle
from ..compat.torchscript import save_traced
from ..errors import InputError
from .job import Job, Written

PRECISIONS = ("fp32", "fp16")
STOPS_AT_SCORES = True  # pnnx's ncnn back end has no argmax


def write(job: Job) -> Written:
    """Write ``model.param`` and ``model.bin``."""
    _convert(job)
    net = ncnn_executor.load(job.folder, 1)
    output_names = tuple(f"out{index}" for index in range(len(job.spec.outputs)))

    def run(pixels: np.ndarray) -> Sequence[np.ndarray]:
        return ncnn_executor.extract(net, pixels, output_names)

    return Written(
        spec=replace(job.spec, outputs=output_names),
        layout="in0: float, RGB x height x width, from 0 to 255, as Mat::from_pixels gives",
        check="ran it in ncnn",
        run=run,
    )


def _convert(job: Job) -> None:
    """Run pnnx in a scratch folder, since it writes many files, and keep the two that ncnn reads."""
    example = torch.zeros(1, 3, job.size.height, job.size.width)
    shape = ",".join(map(str, example.shape))
    half = "1" if job.precision == "fp16" else "0"
    command = [str(_pnnx_program()), "model.pt", f"inputshape=[{shape}]", f"fp16={half}"]
    with tempfile.TemporaryDirectory() as scratch:
        save_traced(with_known_shuffles(job.module), example, Path(scratch, "model.pt"))
        process = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if process.returncode:
            raise InputError(f"pnnx could not convert the model: {process.stderr[-300:]}")
        for suffix in ("param", "bin"):
            content = Path(scratch, f"model.ncnn.{suffix}").read_bytes()
            (job.folder / f"model.{suffix}").write_bytes(content)


def _pnnx_program() -> Path:
    package = find_spec("pnnx")
    if package is None or package.origin is None:
        raise ModuleNotFoundError(name="pnnx")
    return Path(package.origin).with_name("pnnx")


def with_known_shuffles(module: nn.Module) -> nn.Module:
    """Return a copy that uses PyTorch's own shuffle, which pnnx turns into a single ncnn layer."""
    module = copy.deepcopy(module).eval()
    for unit in list(module.modules()):
        shuffle = getattr(unit, "shuffle", None)
        if isinstance(shuffle, ChannelShuffle):
            unit.shuffle = nn.ChannelShuffle(shuffle.groups) if shuffle.groups > 1 else nn.Identity()
    return module
