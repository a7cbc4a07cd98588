"""Runs an ncnn export in ncnn."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import ncnn
import numpy as np

from ..errors import FileError
from ..export_folder import ExportFolder
from ..pipeline import Executor

_FIRST_PROCESS = os.getpid()
Value = TypeVar("Value")


class NcnnExecutor(Executor):
    """Runs an ncnn export on the CPU, in FP32 whatever the weights are stored in.

    Args:
        export: The export's description.
        threads: The number of threads to use.
    """

    def __init__(self, export: ExportFolder, threads: int) -> None:
        for name in export.files:
            export.read_file(name)  # which checks the file, since ncnn would take damaged weights
        self._net = _call_fork_safely(load, export.path, threads)
        self._output_names = export.spec.outputs

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        return _call_fork_safely(extract, self._net, pixels, self._output_names)


def _call_fork_safely(function: Callable[..., Value], *arguments: object) -> Value:
    """Call a function that uses OpenMP, on a new thread if this process is a fork.

    After a fork, OpenMP would wait for ever on the team that this thread had. A new thread gets a new team.
    """
    if os.getpid() == _FIRST_PROCESS:
        return function(*arguments)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *arguments).result()


def load(folder: Path, threads: int) -> ncnn.Net:
    """Load a network to run in FP32.

    Args:
        folder: The folder with its ``model.param`` and ``model.bin``.
        threads: The number of threads that it will use.
    """
    net = ncnn.Net()
    net.opt.use_fp16_storage = False
    net.opt.use_fp16_packed = False
    net.opt.use_fp16_arithmetic = False
    net.opt.use_bf16_storage = False
    net.opt.num_threads = threads
    if net.load_param(str(folder / "model.param")) != 0 or net.load_model(str(folder / "model.bin")) != 0:
        raise FileError(folder, "ncnn cannot load its model")
    return net


def extract(net: ncnn.Net, pixels: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
    """Run a network on one input, and return its outputs.

    Args:
        net: The network, from ``load``.
        pixels: The input, as height x width x RGB.
        names: The names of the outputs that are wanted.
    """
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
    outputs = []
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(planes).clone())
        for name in names:
            _status, output = extractor.extract(name)
            outputs.append(np.array(output))
    return outputs
