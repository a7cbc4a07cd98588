"""Loads an export's folder as a model that can be called."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from pathlib import Path

from .cores import usable_cores
from .errors import FileError, InputError
from .export_folder import ExportFolder
from .images.resizing import at_one_size
from .pipeline import Executor, Pipeline
from .tiles.tiling import Tile

FORMATS = ("native", "onnx", "ncnn")


class Model(Pipeline):
    """An exported model. Call it with an image, or with a list of them.

    An image is a path, a file's bytes, a PIL image, or an array of grey, RGB or RGBA. A native export is a program, so
    load only one that you trust.

    Args:
        folder: The folder that ``shufflenet export`` wrote.
        threads: The number of threads that run the network. By default, one for each core.
        score_threshold: Leave out boxes that score less. By default, the export's. Each call may give its own.
        tile: Take large images in windows of this size: a side, or a width and a height. True means the usual size,
            and False means no windows. By default, the model takes images as it did in training.
    """

    def __init__(
        self, folder: str | Path, threads: int | None = None, score_threshold: float | None = None, tile: Tile = None
    ) -> None:
        if threads is not None and not (isinstance(threads, Integral) and int(threads) >= 1):
            raise InputError(f"threads must be a whole number, of at least 1; got {threads!r}")
        export = ExportFolder.read(folder)
        if export.format not in FORMATS:
            raise FileError(folder, f"has the format {export.format!r}; upgrade shufflenet-runtime to run it")
        try:
            executor_class = _import_executor(export.format)
        except ModuleNotFoundError as error:
            raise FileError(folder, f"needs {error.name} to run: pip install {error.name}") from None
        executor = executor_class(export, int(threads or usable_cores()))
        spec = export.spec
        if not executor.takes_any_size:
            spec = replace(spec, resizing=at_one_size(spec.resizing, export.size))
        super().__init__(spec.with_tiles(tile), executor, score_threshold)


def _import_executor(format: str) -> Callable[[ExportFolder, int], Executor]:
    """Return the executor class for a format. Only that one is imported, since the others need other libraries."""
    if format == "native":
        from .executors.native import NativeExecutor

        return NativeExecutor
    if format == "onnx":
        from .executors.onnx import OnnxExecutor

        return OnnxExecutor
    assert format == "ncnn"
    from .executors.ncnn import NcnnExecutor

    return NcnnExecutor
