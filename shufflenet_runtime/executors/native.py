"""A native export, run on its own kernels."""

import ctypes
import math
import platform
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from ..errors import FileError
from ..export_folder import ExportFolder
from ..images.resizing import Resizing
from ..pipeline import Executor
from .shared_library import load_library
from .workspace import Workspaces

_MACHINES = dict(x86="x86_64", arm64="aarch64", android="aarch64", armv7="armv7l")  # by a target's first word
_ADDRESS = ctypes.c_void_p


class CImage(ctypes.Structure):
    """``model_image`` in the library's header."""

    _fields_ = (
        ("pixels", _ADDRESS),
        ("width", ctypes.c_int),
        ("height", ctypes.c_int),
        ("stride", ctypes.c_size_t),
        ("format", ctypes.c_int),
    )

    @classmethod
    def of(cls, rgb: np.ndarray) -> "CImage":
        """A view of a contiguous array, which must outlive it."""
        return cls(rgb.ctypes.data, rgb.shape[1], rgb.shape[0], 3 * rgb.shape[1], 0)


class NativeExecutor(Executor):
    """Loading the library runs its code."""

    def __init__(self, export: ExportFolder, threads: int) -> None:
        if (library := export.library) is None:
            raise FileError(export.path, "has only a static library, which Python cannot load; export it again")
        if platform.system() != "Linux" or _machine() != _MACHINES.get(library.target.partition("-")[0]):
            raise FileError(export.path, f"is for {library.target} Linux; export it for this machine, or as ONNX")
        self._export = export
        try:
            self.library = load_library(export.read_file(f"lib{library.name}.so"))
        except OSError as error:
            raise FileError(export.path, f"its library cannot be loaded: {error}") from None
        code = self.library.code
        if not code[f"{library.name}_supported"]():
            advice = "export it for this processor, or as ONNX"
            raise FileError(export.path, f"needs instructions that this processor lacks; {advice}")
        self._prepare = ctypes.CFUNCTYPE(ctypes.c_int, *[_ADDRESS] * 3)((f"{library.name}_prepare", code))
        share = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_int, *[_ADDRESS] * 4)
        self._run_share = share((f"{library.name}_run_share", code))
        self.threads = max(count for count in library.thread_counts if count <= threads)
        self._workspaces, self._workspace_bytes = Workspaces(self.threads - 1), library.workspace_bytes
        self._shapes, self._dtype = [shape[1:] for shape in export.shapes.values()], next(iter(export.dtypes.values()))
        self._ends = list(accumulate(map(math.prod, self._shapes)))

    def prepare(self, rgb: np.ndarray, resizing: Resizing) -> np.ndarray:
        """The library has the same resizing compiled in, which is quicker than NumPy's."""
        rgb, size = np.ascontiguousarray(rgb), self._export.size
        pixels, workspace = np.empty((size.height, size.width, 3), np.uint8), self._workspaces.take()
        image = CImage.of(rgb)
        refused = self._prepare(ctypes.addressof(image), pixels.ctypes.data, workspace.arena(self._workspace_bytes))
        self._workspaces.give_back(workspace)
        return resizing(rgb) if refused else pixels  # it has a limit on each side

    def run(self, pixels: np.ndarray, score_threshold: float | None) -> Sequence[np.ndarray]:
        pixels = np.ascontiguousarray(pixels)
        outputs = np.empty(self._ends[-1], self._dtype)
        workspace = self._workspaces.take()
        memory = pixels.ctypes.data, outputs.ctypes.data, workspace.arena(self._workspace_bytes)

        def run_share(thread: int, done: int) -> None:
            self._run_share(self.threads, thread, *memory, done)

        workspace.share(run_share, self.threads, in_use=(pixels, outputs))
        self._workspaces.give_back(workspace)
        starts = [0, *self._ends]
        return [outputs[starts[at] : starts[at + 1]].reshape(shape) for at, shape in enumerate(self._shapes)]


def _machine() -> str:
    """That of this process. A Raspberry Pi often runs 32-bit programs on a 64-bit kernel."""
    is_32_bit_arm = platform.machine().startswith(("arm", "aarch64")) and ctypes.sizeof(_ADDRESS) == 4
    return "armv7l" if is_32_bit_arm else platform.machine()
