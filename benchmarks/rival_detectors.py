"""Other small COCO detectors, each with the steps that its ONNX file needs before and after it."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import onnx.version_converter
from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed
from scipy.special import softmax

from shufflenet_backbone.weights.imagenet import MEAN, STD
from shufflenet_runtime import Boxes
from shufflenet_runtime.results import suppress

from .peers import Runner

SIDE = 416  # of every detector's input
MOST_CANDIDATES = 3000  # boxes that go into non-maximum suppression
MOST_BOXES = 100  # boxes that come out of it
PICODET_BINS = 8  # in the distribution of the distance to each side of a box
YOLOX_PADDING = 114


class Rival(NamedTuple):
    """A detector's ONNX file, and a function that returns a BGR image's boxes, given the network and the image."""

    file_name: str
    detect: Callable[[Runner, np.ndarray], Boxes]


def _picodet(run: Runner, image: np.ndarray) -> Boxes:
    """Run PicoDet, which gives each of its four levels' scores, and then each level's distances to a box's sides."""
    rgb = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)[..., ::-1]
    outputs = run(_as_batch((rgb - np.array(MEAN)) / STD))
    scores = np.concatenate(outputs[:4], 1)[0]
    bin_logits = np.concatenate(outputs[4:], 1)[0].reshape(-1, 4, PICODET_BINS)

    cells, strides = _cells((8, 16, 32, 64))
    distances = softmax(bin_logits, 2) @ np.arange(PICODET_BINS)  # to the left, top, right and bottom, in cells
    centres = np.tile(cells, 2) + 0.5
    corners = (centres + distances * (-1, -1, 1, 1)) * strides
    shares = (corners / SIDE).clip(0, 1)
    return _best_boxes(_in_pixels(shares, image), scores, score_threshold=0.025, iou_threshold=0.6)


def _yolox(run: Runner, image: np.ndarray) -> Boxes:
    """Run YOLOX, which gives a row for each cell: a centre, the logarithm of a size, objectness and class scores."""
    height, width = image.shape[:2]
    scale = SIDE / max(height, width)
    resized = cv2.resize(image, (int(width * scale), int(height * scale)))
    padded = np.full((SIDE, SIDE, 3), YOLOX_PADDING, np.uint8)
    padded[: resized.shape[0], : resized.shape[1]] = resized
    rows = run(_as_batch(padded))[0][0]

    cells, strides = _cells((8, 16, 32))
    centres = (rows[:, :2] + cells) * strides
    half_sizes = np.exp(rows[:, 2:4]) * strides / 2
    corners = np.hstack([centres - half_sizes, centres + half_sizes]) / scale
    scores = rows[:, 4:5] * rows[:, 5:]
    return _best_boxes(corners, scores, score_threshold=0.01, iou_threshold=0.65)


def _deim(run: Runner, image: np.ndarray) -> Boxes:
    """Run DEIM, which gives finished boxes in its input's pixels."""
    rgb = cv2.resize(image, (SIDE, SIDE))[..., ::-1]
    labels, corners, scores = run(_as_batch(rgb / 255))
    return Boxes(_in_pixels(corners[0] / SIDE, image), scores[0], labels[0])


RIVALS = {
    "PicoDet-S": Rival("picodet_s_416_coco.onnx", _picodet),
    "YOLOX-Nano": Rival("yolox_nano.onnx", _yolox),
    "DEIMv2-Femto": Rival("deimv2_hgnetv2_femto_coco.onnx", _deim),
}


def with_one_input(file: Path) -> onnx.ModelProto:
    """Return a rival's model with a single input, which has a fixed shape and is called ``input``.

    Its other inputs, which are weights or DEIM's image size, become constants. That lets each runtime fold them.

    Args:
        file: The rival's ONNX file.
    """
    model = onnx.load(file)
    graph = model.graph
    if "orig_target_sizes" in [value.name for value in graph.input]:
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([[SIDE, SIDE]]), "orig_target_sizes"))
    del graph.input[1:]

    old_name = graph.input[0].name
    graph.input[0].name = "input"
    for node in graph.node:
        node.input[:] = ["input" if name == old_name else name for name in node.input]
    model.ir_version = max(model.ir_version, 8)
    make_input_shape_fixed(graph, "input", [1, 3, SIDE, SIDE])
    return onnx.version_converter.convert_version(model, 17)  # quantising by channel needs opset 13 or later


def _as_batch(pixels: np.ndarray) -> np.ndarray:
    """Return an image as a batch of one, in FP32 and with the colours first."""
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def _in_pixels(shares: np.ndarray, image: np.ndarray) -> np.ndarray:
    """Return corners in an image's pixels, from shares of its width and height."""
    height, width = image.shape[:2]
    return shares * np.array([width, height, width, height])


def _cells(level_strides: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Return two arrays with a row for every cell of every level. One has its column and row, and one its stride."""
    cells = []
    strides = []
    for stride in level_strides:
        side = math.ceil(SIDE / stride)
        rows, columns = np.indices((side, side))
        cells.append(np.stack([columns.ravel(), rows.ravel()], 1))
        strides.append(np.full((side * side, 1), stride))
    return np.concatenate(cells), np.concatenate(strides)


def _best_boxes(corners: np.ndarray, scores: np.ndarray, score_threshold: float, iou_threshold: float) -> Boxes:
    """Return what non-maximum suppression keeps, given each cell's box and its score for each class."""
    cell_indices, labels = np.nonzero(scores > score_threshold)
    passing_scores = scores[cell_indices, labels]
    best_first = np.argsort(-passing_scores)
    candidates = Boxes(corners[cell_indices], passing_scores, labels).take(best_first[:MOST_CANDIDATES])
    kept = suppress(candidates.boxes, candidates.labels, iou_threshold, MOST_BOXES)
    return candidates.take(kept)
