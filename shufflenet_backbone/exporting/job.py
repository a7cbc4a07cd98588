"""What every format's writer is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from torch import nn

from shufflenet_runtime.export_folder import Library
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import Result
from shufflenet_runtime.spec import ModelSpec

from ..graph.graph import Graph
from ..graph.quantising import Statistics

# A function that takes one input of height x width x RGB, and returns its outputs.
Runner = Callable[[np.ndarray], Sequence[np.ndarray]]


@dataclass(frozen=True)
class Job:
    """A network, its description, and how it is to be written into ``folder``."""

    folder: Path
    spec: ModelSpec
    graph: Graph
    precision: str
    statistics: Statistics | None  # the calibration, for INT8
    target: str  # the kind of machine that a native library is for
    name: str  # what a native library's files and symbols are called
    raw: bool  # whether an ONNX file leaves out the decoding
    module: nn.Module  # the PyTorch network up to its last scores, for ncnn: its converter cannot read the graph

    @property
    def size(self) -> Size:
        """The size of the network's input."""
        return Size.of_shape(self.graph.input.source.size)


class Written(NamedTuple):
    """An export that has been written, with the functions that run it so that it can be checked."""

    spec: ModelSpec  # describes the files, which may do more or less of the decoding than the job's network
    layout: str  # the input's layout, in words
    check: str  # what ``run`` really runs, in words
    run: Runner
    maps: Runner | None = None  # gives the network's own outputs, if ``run`` goes on to decode them
    results: Callable[[np.ndarray], Result] | None = None  # runs the export's own decoding, with no score threshold
    all_boxes: Callable[[np.ndarray], np.ndarray] | None = None  # gives every anchor's box, as fractions of the image
    other_copies: Sequence[Runner] = ()  # the network's copies for other instruction sets
    library: Library | None = None  # describes a native library
