"""Measuring a model's size and speed, and reading its stored scores. With an export, this imports no PyTorch."""

import json
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from shufflenet_runtime import Model
from shufflenet_runtime.export_folder import DESCRIPTION, ExportFolder
from shufflenet_runtime.geometry import Size

from ..errors import FileError

TIMED_FOR = 0.3  # seconds
LEAST_RUNS = 3
_WEIGHT_SUFFIXES = (".so", ".onnx", ".bin")
_PHOTO = Size(640, 480)  # for a model that takes any size, and does not say which it was trained on


class Facts(NamedTuple):
    """What ``shufflenet info`` shows of a model. A count is None where the model does not say."""

    task: str
    classes: int
    input: Size
    parameters: int | None
    multiply_adds: int | None
    bytes: int  # of the file that holds its weights
    ms: dict[str, float]  # the network's latency on one thread, by precision; or as "pytorch", on all threads
    scores: dict[str, float]  # on its validation data, as training stored them


def facts_of(source: str) -> Facts:
    """Return the facts of a checkpoint, or of an export's folder. Timing the model takes a few seconds."""
    if Path(source).is_dir():
        return _facts_of_export(Path(source))
    return _facts_of_checkpoint(source)


def _noise(size: Size) -> np.ndarray:
    """Return an RGB image of random pixels."""
    return np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), np.uint8)


def _milliseconds(run: Callable[[], object]) -> float:
    """Return the median time of a call. The first call may compile, so it does not count."""
    run()
    seconds: list[float] = []
    while len(seconds) < LEAST_RUNS or sum(seconds) < TIMED_FOR:
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return 1000 * statistics.median(seconds)


def _facts_of_export(folder: Path) -> Facts:
    export = ExportFolder.read(folder)
    description = json.loads((folder / DESCRIPTION).read_bytes())
    latencies = {}
    with suppress(FileError):  # it is for another machine
        executor = Model(folder, threads=1).executor
        latencies[description["precision"]] = _milliseconds(partial(executor.run, _noise(export.size), None))
    weight_files = [file for file in folder.iterdir() if file.suffix in _WEIGHT_SUFFIXES]
    return Facts(
        task=export.spec.task,
        classes=len(export.spec.classes),
        input=export.size,
        parameters=description.get("parameters"),
        multiply_adds=description.get("multiply_adds"),
        bytes=sum(file.stat().st_size for file in weight_files),
        ms=latencies,
        scores=description.get("validation_scores", {}),
    )


def _facts_of_checkpoint(source: str) -> Facts:
    import torch

    from ..graph.calibration import calibrate
    from ..graph.tracing import UnsupportedOp
    from ..inference.engines import has_kernels
    from ..inference.predictor import Predictor
    from ..tasks.pixel_model import PixelModel, as_batch
    from ..weights.files import stored_bytes

    predictor = Predictor(source, engine="torch")
    trained = predictor.trained
    model = predictor.model.cpu()
    image_size = trained.settings.usual_size() or _PHOTO
    pixels = predictor.spec.resizing(_noise(image_size))

    multiply_adds = None
    latencies = {}
    if isinstance(model, PixelModel) and has_kernels():
        from ..kernels import Accelerated

        with torch.no_grad(), suppress(UnsupportedOp):
            batch = as_batch(pixels)
            fp32 = Accelerated(model.network, 1)
            multiply_adds = fp32.graph_for(batch).multiply_adds
            ranges = calibrate(fp32.graph_for, [batch])  # of noise, since INT8 takes as long with any ranges
            int8 = Accelerated(model.network, 1, ranges)
            latencies = dict(fp32=_milliseconds(partial(fp32, batch)), int8=_milliseconds(partial(int8, batch)))
    if not latencies:
        latencies = dict(pytorch=_milliseconds(partial(predictor.executor.run, pixels, None)))

    return Facts(
        task=trained.task.name,
        classes=len(trained.classes),
        input=Size.of_shape(pixels.shape),
        parameters=sum(parameter.numel() for parameter in model.parameters()),
        multiply_adds=multiply_adds,
        bytes=len(stored_bytes(trained.path)),
        ms=latencies,
        scores=trained.scores,
    )
