"""What every format is given, and what it gives back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..deploy.graph import Graph
from ..deploy.quantising import Statistics
from ..deploy.tracing import trace

DETECTIONS, ALL_BOXES = "detections", "all_boxes"


class BoxDecoding(NamedTuple):
    """How a detector's maps, the scores of each level and then the boxes of each, become detections."""

    anchors: np.ndarray  # x1, y1, x2, y2 in input pixels; by level, row, column, then anchor
    softmax: bool  # over the classes and then background; otherwise each class has a sigmoid
    stds: Sequence[float]
    largest_log_scale: float  # either way
    score_threshold: float
    iou_threshold: float
    most_candidates: int  # of an image, before NMS
    most_boxes: int  # of an image, after it


@dataclass
class Job:
    folder: Path
    model: Any  # a PixelModel, in evaluation mode
    classes: Sequence[str]
    pixels: Tensor  # the sample: 1 x 3 x height x width of RGB bytes, in channels_last
    precision: str
    target: str
    decoding: BoxDecoding | None
    statistics: Callable[[], Statistics]

    def graph(self) -> Graph:
        return trace(self.model.network, self.pixels.shape[1:], self.pixels.dtype)


class Written(NamedTuple):
    input: str  # the convention, in words
    run: Callable[[Tensor], dict[str, np.ndarray]]  # the export's outputs by name, for pixels like the job's
    check: str  # what ``run`` really runs
    # For an export that decodes boxes: ``run`` with no score threshold, giving the raw maps and ALL_BOXES too.
    probe: Callable[[Tensor], dict[str, np.ndarray]] | None = None


def output_names(graph: Graph) -> list[str]:
    if len(graph.outputs) == 1:
        return ["logits" if graph.outputs[0].dtype.is_floating_point else "labels"]
    return [f"{kind}_{level}" for kind in ("scores", "boxes") for level in range(len(graph.outputs) // 2)]
