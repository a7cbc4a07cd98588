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

Runner = Callable[[np.ndarray], Sequence[np.ndarray]]  # from one height x width x RGB input to its outputs


@dataclass(frozen=True)
class Job:
    """A network, its description, and how it is to be written into ``folder``."""

    folder: Path
    spec: ModelSpec
    graph: Graph
    precision: str
    statistics: Statistics | None  # for INT8
    target: str  # of a native library
    name: str  # of its files and symbols
    raw: bool  # an ONNX file is to leave out decoding
    module: nn.Module  # up to its last scores. pnnx converts only PyTorch, so ncnn alone cannot go by the graph

    @property
    def size(self) -> Size:
        """The input's."""
        return Size.of_shape(self.graph.input.source.size)


class Written(NamedTuple):
    """An export, and the means to try it."""

    spec: ModelSpec  # of what was written, which may do more or less than the job's network
    layout: str  # the input's, in words
    check: str  # what ``run`` really runs
    run: Runner
    maps: Runner | None = None  # the network's own outputs, where ``run`` goes on to decode them
    results: Callable[[np.ndarray], Result] | None = None  # of its own decoding, with no score threshold
    all_boxes: Callable[[np.ndarray], np.ndarray] | None = None  # and every anchor's box in it, as fractions
    other_copies: Sequence[Runner] = ()  # of the network, which other processors would run
    library: Library | None = None
