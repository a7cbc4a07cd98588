"""The base class of the emitters, which lists what the formats' writers ask of a decoder."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Decoder

from ..job import Job, Written
from ..onnx_builder import Builder

ResultType = TypeVar("ResultType")


class OnnxDecoding(NamedTuple):
    """The outputs of the nodes that decode boxes inside an ONNX file."""

    rows: str  # the name of the final detections
    all_boxes: str  # the name of every anchor's box, before NMS
    decoder: Decoder  # what the runtime reads the rows with


class Trial(NamedTuple):
    """One input, and the network's outputs for it."""

    pixels: np.ndarray
    expected: Sequence[np.ndarray]  # from PyTorch
    actual: Sequence[np.ndarray]  # from the export


class Emitter(Generic[ResultType]):
    """Writes one of the runtime's decoders in C and ONNX, and compares two sets of its results.

    Names in the C text start with ``model_`` or ``MODEL_``. The writer puts the export's own name in their place.
    """

    c_file: ClassVar[str]  # the file in c/ that defines ``decode`` and ``decode_scratch``
    c_tiling_file: ClassVar[str]  # the one with ``in_windows`` and ``tiling_scratch``, if results can be joined
    c_result: ClassVar[np.dtype]  # the layout of ``model_result``
    c_printing: ClassVar[str]  # the example's lines that print ``count`` of its ``results``
    c_capacity: ClassVar[str] = "MODEL_MOST_RESULTS"  # the number of results that the example makes room for
    c_threshold: ClassVar[str] = "0"  # the score threshold that the example passes
    least_agreement: ClassVar[Mapping[str, float]]  # by precision; an export with less is refused

    def __init__(self, job: Job) -> None:
        self.job = job

    def c_declarations(self) -> str:
        """Return the header's lines that declare ``model_result``, and whatever else ``c_file`` needs."""
        raise NotImplementedError

    def c_scratch_bytes(self) -> int:
        """Return the size of ``decode_scratch``."""
        return 1

    def c_tiling_settings(self) -> dict[str, float]:
        """Return the macros that ``c_tiling_file`` needs."""
        raise NotImplementedError

    def c_tiling_bytes(self, window: Size) -> int:
        """Return the size of ``tiling_scratch`` for windows of this size."""
        raise NotImplementedError

    def most_results(self) -> int:
        """Return the most results that the C call gives for an image of the input's size."""
        raise NotImplementedError

    def from_c(self, results: np.ndarray) -> ResultType:
        """Convert the C call's results, for an image of the input's size, to the runtime's type."""
        raise NotImplementedError

    def add_to_onnx(self, builder: Builder, maps: Sequence[str]) -> OnnxDecoding | None:
        """Add nodes that decode the named maps. Return None if decoding is too little work to be worth it."""
        return None

    def tables(self) -> dict[str, np.ndarray]:
        """Return the arrays that a program needs, besides the outputs, to do the decoding itself."""
        return {}

    def fault_in(self, written: Written, trials: Sequence[Trial]) -> str | None:
        """Look for a fault that the final results might not show. Return it in words, or None if there is none."""
        return None

    def agreement(self, expected: Sequence[ResultType], actual: Sequence[ResultType]) -> float:
        """Return how well the export's results agree with PyTorch's, from 0 to 1. Neither has a score threshold."""
        raise NotImplementedError
