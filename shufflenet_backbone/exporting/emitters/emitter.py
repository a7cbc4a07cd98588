"""What the writers ask of a decoder."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Decoder

from ..job import Job, Written
from ..onnx_graph import Builder

Found = TypeVar("Found")


class OnnxDecoding(NamedTuple):
    """Nodes that follow the network's, by the names of their outputs."""

    rows: str
    all_boxes: str
    decoder: Decoder  # for the rows


class Trial(NamedTuple):
    """One input, and the network's outputs for it."""

    pixels: np.ndarray
    wanted: Sequence[np.ndarray]  # in PyTorch
    found: Sequence[np.ndarray]  # in the export


class Emitter(Generic[Found]):
    """C text calls its names ``model_`` and ``MODEL_``; the writer renames them."""

    c_file: ClassVar[str]  # in c/, with ``decode`` and ``decode_scratch``
    c_tiling_file: ClassVar[str]  # with ``in_windows`` and ``tiling_scratch``, if its results can be joined
    c_result: ClassVar[np.dtype]  # the layout of ``model_result``
    c_printing: ClassVar[str]  # the example's lines for ``count`` of its ``results``
    c_capacity: ClassVar[str] = "MODEL_MOST_RESULTS"
    c_threshold: ClassVar[str] = "0"
    least_agreement: ClassVar[Mapping[str, float]]  # by precision

    def __init__(self, job: Job) -> None:
        self.job = job

    def c_declarations(self) -> str:
        """The header's lines for ``model_result``, and for whatever ``c_file`` needs."""
        raise NotImplementedError

    def c_scratch_bytes(self) -> int:
        """The size of ``decode_scratch``."""
        return 1

    def c_tiling_settings(self) -> dict[str, float]:
        """The constants that ``c_tiling_file`` needs."""
        raise NotImplementedError

    def c_tiling_bytes(self, window: Size) -> int:
        """The size of ``tiling_scratch``."""
        raise NotImplementedError

    def most_results(self) -> int:
        """That the C call gives for an image of the input's size."""
        raise NotImplementedError

    def from_c(self, results: np.ndarray) -> Found:
        """The C call's results for such an image, as the runtime's type."""
        raise NotImplementedError

    def add_to_onnx(self, builder: Builder, maps: Sequence[str]) -> OnnxDecoding | None:
        """Decode inside the file, where that spares its users real work."""
        return None

    def tables(self) -> dict[str, np.ndarray]:
        """What a program needs besides the outputs, to decode them itself."""
        return {}

    def fault_in(self, written: Written, trials: Sequence[Trial]) -> str | None:
        """What is wrong with the export that these images' results need not show."""
        return None

    def agreement(self, wanted: Sequence[Found], found: Sequence[Found]) -> float:
        """From 0 to 1, between PyTorch's results and the export's, neither with a score threshold."""
        raise NotImplementedError
