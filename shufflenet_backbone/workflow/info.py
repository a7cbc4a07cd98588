"""A model's size, speed and stored scores."""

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
_PHOTO = Size(640, 480)  # for a model that takes any size, and does not say which it was trained on


class Facts(NamedTuple):
    """None where a model does not say."""

    task: str
    classes: int
    input: Size
    parameters: int | None
    multiply_adds: int | None
    bytes: int  # of the file that holds its weights
    ms: dict[str, float]  # by precision: the network alone, on one thread. Or else in PyTorch, on all
    scores: dict[str, float]  # on its validation data, as training stored them


def facts_of(source: str) -> Facts:
    """Of a checkpoint or an export. Timing it takes a few seconds."""
    return _of_export(Path(source)) if Path(source).is_dir() else _of_checkpoint(source)


def _noise(size: Size) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 256, (size.height, size.width, 3), np.uint8)


def _milliseconds(run: Callable[[], object]) -> float:
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < TIMED_FOR:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1000 * statistics.median(times)


def _of_export(folder: Path) -> Facts:
    export, said = ExportFolder.read(folder), json.loads((folder / DESCRIPTION).read_bytes())
    try:
        ms = {said["precision"]: _milliseconds(partial(Model(folder, 1).executor.run, _noise(export.size), None))}
    except FileError:  # it is for another machine
        ms = {}
    weights = [file.stat().st_size for file in folder.iterdir() if file.suffix in (".so", ".onnx", ".bin")]
    counts = said.get("parameters"), said.get("multiply_adds")
    return Facts(
        export.spec.task,
        len(export.spec.classes),
        export.size,
        *counts,
        sum(weights),
        ms,
        said.get("validation_scores", {}),
    )


def _of_checkpoint(source: str) -> Facts:
    import torch

    from ..graph.calibration import calibrate
    from ..graph.tracing import UnsupportedOp
    from ..inference.engines import has_kernels
    from ..inference.predictor import Predictor
    from ..tasks.pixel_model import PixelModel, as_batch
    from ..weights.files import stored_bytes

    predictor = Predictor(source, engine="torch")
    trained, model, multiply_adds, ms = predictor.trained, predictor.model.cpu(), None, {}
    pixels = predictor.spec.resizing(_noise(Size.of_setting(trained.config.get("typical_size") or _PHOTO)))
    with torch.no_grad(), suppress(UnsupportedOp):
        if isinstance(model, PixelModel) and has_kernels():
            from ..kernels import Accelerated

            batch, kernels = as_batch(pixels), Accelerated(model.network, 1)
            multiply_adds = kernels.graph_for(batch).multiply_adds
            quantised = Accelerated(model.network, 1, calibrate(kernels.graph_for, [batch]))  # any ranges take as long
            ms = dict(fp32=_milliseconds(partial(kernels, batch)), int8=_milliseconds(partial(quantised, batch)))
    ms = ms or dict(pytorch=_milliseconds(partial(predictor.executor.run, pixels, None)))
    parameters = sum(parameter.numel() for parameter in predictor.model.parameters())
    sizes = Size.of_shape(pixels.shape), parameters, multiply_adds, len(stored_bytes(trained.path))
    return Facts(trained.task.name, len(trained.classes), *sizes, ms, trained.scores)
