"""An ncnn export, run in ncnn."""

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
    """On the CPU, in FP32 whatever the weights are stored in."""

    def __init__(self, export: ExportFolder, threads: int) -> None:
        for name in export.files:
            export.read_file(name)  # ncnn would take damaged weights
        self._net = _safely(load, export.path, threads)
        self._outputs = export.spec.outputs

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        return _safely(extract, self._net, pixels, self._outputs)


def _safely(function: Callable[..., Value], *arguments: object) -> Value:
    """After a fork, OpenMP would wait for ever on the team that this thread had. A new thread gets a new team."""
    if os.getpid() == _FIRST_PROCESS:
        return function(*arguments)
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(function, *arguments).result()


def load(folder: Path, threads: int) -> ncnn.Net:
    """The network in ``model.param`` and ``model.bin``."""
    net = ncnn.Net()
    net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = net.opt.use_bf16_storage = False
    net.opt.num_threads = threads
    if net.load_param(str(folder / "model.param")) or net.load_model(str(folder / "model.bin")):
        raise FileError(folder, "ncnn cannot load its model")
    return net


def extract(net: ncnn.Net, pixels: np.ndarray, names: Sequence[str]) -> list[np.ndarray]:
    """These outputs, for height x width x RGB."""
    planes = np.ascontiguousarray(pixels.transpose(2, 0, 1), np.float32)
    with net.create_extractor() as extractor:
        extractor.input("in0", ncnn.Mat(planes).clone())
        return [np.array(extractor.extract(name)[1]) for name in names]
