"""Runs a native export on the kernels in its own library."""

import ctypes
import math
import platform
from collections.abc import Sequence

import numpy as np

from ..errors import FileError
from ..export_folder import ExportFolder, Library
from ..images.resizing import Resizing
from ..pipeline import Executor
from .shared_library import load_library
from .workspace import Workspaces

_MACHINES = dict(x86="x86_64", arm64="aarch64", android="aarch64", armv7="armv7l")  # by a target's first word
_ADDRESS = ctypes.c_void_p
_MODEL_RGB = 0  # an image's format, as the library's header numbers it
# The arguments are the image, the network's input and the arena.
_PrepareFunction = ctypes.CFUNCTYPE(ctypes.c_int, _ADDRESS, _ADDRESS, _ADDRESS)
# The arguments are the thread count, this thread's number, the input, the outputs, the arena and the step counter.
_RunShareFunction = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, _ADDRESS, _ADDRESS, _ADDRESS, _ADDRESS)


class CImage(ctypes.Structure):
    """The struct that the library's header calls ``model_image``."""

    _fields_ = (
        ("pixels", _ADDRESS),
        ("width", ctypes.c_int),
        ("height", ctypes.c_int),
        ("stride", ctypes.c_size_t),
        ("format", ctypes.c_int),
    )

    @classmethod
    def of(cls, rgb: np.ndarray) -> "CImage":
        """Return a view of a contiguous RGB array, which must outlive the view."""
        height, width = rgb.shape[:2]
        return cls(rgb.ctypes.data, width, height, 3 * width, _MODEL_RGB)


class NativeExecutor(Executor):
    """Runs a native export. Loading its library runs that library's code.

    Args:
        export: The export's description.
        threads: The most threads to use. It uses the largest number up to this that the library has a plan for.
    """

    def __init__(self, export: ExportFolder, threads: int) -> None:
        library = _library_for_this_machine(export)
        try:
            self.library = load_library(export.read_file(f"lib{library.name}.so"))
        except OSError as error:
            raise FileError(export.path, f"its library cannot be loaded: {error}") from None
        code = self.library.code
        is_supported = code[f"{library.name}_supported"]
        if not is_supported():
            advice = "export it for this processor, or as ONNX"
            raise FileError(export.path, f"needs instructions that this processor lacks; {advice}")
        self._prepare = _PrepareFunction((f"{library.name}_prepare", code))
        self._run_share = _RunShareFunction((f"{library.name}_run_share", code))

        self.threads = max(count for count in library.thread_counts if count <= threads)
        self._workspaces = Workspaces(helpers=self.threads - 1)
        self._workspace_bytes = library.workspace_bytes
        self._input_size = export.size

        # The library writes all its outputs into one buffer, one after another.
        self._output_dtype = next(iter(export.dtypes.values()))
        self._output_layout: list[tuple[slice, tuple[int, ...]]] = []
        self._output_length = 0
        for batch_shape in export.shapes.values():
            shape = batch_shape[1:]
            start = self._output_length
            self._output_length += math.prod(shape)
            self._output_layout.append((slice(start, self._output_length), shape))

    def prepare(self, rgb: np.ndarray, resizing: Resizing) -> np.ndarray:
        """Resize the image in the library, which has the same resizing compiled in and is quicker than NumPy."""
        rgb = np.ascontiguousarray(rgb)
        image = CImage.of(rgb)
        pixels = np.empty((self._input_size.height, self._input_size.width, 3), np.uint8)
        workspace = self._workspaces.take()
        arena = workspace.arena(self._workspace_bytes)
        is_refused = self._prepare(ctypes.addressof(image), pixels.ctypes.data, arena)
        self._workspaces.give_back(workspace)
        if is_refused:  # the library has a limit on each side of an image
            return resizing(rgb)
        return pixels

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        pixels = np.ascontiguousarray(pixels)
        outputs = np.empty(self._output_length, self._output_dtype)
        workspace = self._workspaces.take()
        addresses = (pixels.ctypes.data, outputs.ctypes.data, workspace.arena(self._workspace_bytes))

        def run_share(thread: int, counter_address: int) -> None:
            self._run_share(self.threads, thread, *addresses, counter_address)

        workspace.share(run_share, self.threads, in_use=(pixels, outputs))
        self._workspaces.give_back(workspace)
        return [outputs[span].reshape(shape) for span, shape in self._output_layout]


def _library_for_this_machine(export: ExportFolder) -> Library:
    """Return the export's shared library. Raise ``FileError`` if it has none, or one for another kind of machine."""
    library = export.library
    if library is None:
        raise FileError(export.path, "has only a static library, which Python cannot load; export it again")
    target_family = library.target.partition("-")[0]
    if platform.system() != "Linux" or _this_machine() != _MACHINES.get(target_family):
        raise FileError(export.path, f"is for {library.target} Linux; export it for this machine, or as ONNX")
    return library


def _this_machine() -> str:
    """Return this process's architecture. A Raspberry Pi often runs 32-bit programs on a 64-bit kernel."""
    is_32_bit_arm = platform.machine().startswith(("arm", "aarch64")) and ctypes.sizeof(_ADDRESS) == 4
    return "armv7l" if is_32_bit_arm else platform.machine()
