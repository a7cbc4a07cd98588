"""An export, ready to be called."""

from dataclasses import replace
from importlib import import_module
from numbers import Integral
from pathlib import Path

from .cores import usable_cores
from .errors import FileError, InputError
from .export_folder import ExportFolder
from .images.resizing import at_one_size
from .pipeline import Pipeline
from .tiles.tiling import Tile

FORMATS = ("native", "onnx", "ncnn")


class Model(Pipeline):
    """Call it with an image, or with a list of them: a path, a file's bytes, a PIL image, or a grey or RGB array.

    A native export is a program, so load only one that you trust.

    Args:
        folder: From ``shufflenet export``.
        threads: By default, one for each core.
        score_threshold: Leave out boxes that score less. By default, the export's. Each call may give its own.
        tile: Take large images in windows of this size, or of the usual one if True. By default, as it was trained.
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
            module = import_module(f".executors.{export.format}", __package__)
        except ModuleNotFoundError as error:
            raise FileError(folder, f"needs {error.name} to run: pip install {error.name}") from None
        executor = getattr(module, f"{export.format.capitalize()}Executor")(export, int(threads or usable_cores()))
        spec = export.spec
        if not executor.takes_any_size:
            spec = replace(spec, resizing=at_one_size(spec.resizing, export.size))
        super().__init__(spec.with_tiles(tile), executor, score_threshold)
