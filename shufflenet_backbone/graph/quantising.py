"""The INT8 arithmetic: which maps are 8-bit, their scales, and the integer weights.

Every channel has its own scale and zero point, ``real = (stored - zero) * scale``. A convolution folds its
source's scales into its weights, so channels of different origin sit side by side with no requantising.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import InputError
from .graph import Argmax, Conv, Graph, MaxPool, Node, Output, View

NUMBERING = 1  # raise it when tracing numbers channels differently: stored statistics are then measured again
LEVELS = 255
LARGEST_WEIGHT = 127


class Statistics(NamedTuple):
    """Of each channel, by its number. Numbers do not depend on the input's size."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    def stored(self) -> dict[str, Any]:
        """Entries for a checkpoint's ``meta``."""
        return dict(int8=dict(numbering=NUMBERING, statistics=torch.from_numpy(np.stack(self))))

    @classmethod
    def load(cls, meta: dict[str, Any]) -> "Statistics | None":
        """Those in a checkpoint's ``meta``; None if it has none, or has them under another numbering."""
        stored = meta.get("int8") or {}
        return cls(*stored["statistics"].numpy()) if stored.get("numbering") == NUMBERING else None


class IntegerWeights(NamedTuple):
    """The output is ``scale * conv(stored - zero, weight) + bias``."""

    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray


class Quantisation:
    """With no statistics, every map stays in FP32, with a scale of 1."""

    def __init__(self, graph: Graph, statistics: Statistics | None = None) -> None:
        count = graph.channel_count
        self._integer, self._scale, self._zero = np.zeros(count, bool), np.ones(count), np.zeros(count)
        self._statistics = statistics
        for node in graph.nodes if statistics else ():
            assert statistics is not None
            channels = node.output.channels
            if isinstance(node, MaxPool):  # it picks one of its inputs, and so needs no new scale
                for table in (self._integer, self._scale, self._zero):
                    table[channels] = table[node.source.channels]
            elif not stays_float(graph, node):
                if np.isnan(statistics.mean[channels]).any():
                    raise InputError("the calibration images were too small for this input; use larger ones")
                low, high = np.minimum(statistics.low[channels], 0), np.maximum(statistics.high[channels], 0)
                scale = np.maximum(high - low, 1e-8) / LEVELS
                self._integer[channels] = True
                self._scale[channels] = scale
                self._zero[channels] = np.rint(-low / scale)

    def is_integer(self, view: View) -> bool:
        """Whether the map is stored in 8 bits. Raises if only some of its channels are."""
        integer = self._integer[view.channels]
        if integer.any() != integer.all():
            raise InputError("int8 cannot join a max-pooled pixel to other one-pixel maps, which stay in FP32")
        return bool(integer[0])

    def of(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """The scales and zero points."""
        return self._scale[view.channels], self._zero[view.channels]

    def integer_weights(self, node: Conv) -> IntegerWeights:
        """The filters, with the source's scales folded in, rounded to 8 bits by output channel."""
        assert self._statistics is not None
        source = node.source.channels
        return rounded_weights(node, self._scale[source], self._statistics.mean[source])

    def parameters(self, node: Conv) -> tuple[np.ndarray, np.ndarray]:
        """The real-valued weight and bias that the kernels' arithmetic amounts to."""
        if not self.is_integer(node.source):
            return node.weight, node.bias
        weight, scale, bias = self.integer_weights(node)
        return weight * scale[:, None, None, None] / by_weight(node, self._scale[node.source.channels]), bias


def rounded_weights(
    node: Conv, source_scales: np.ndarray, source_means: np.ndarray, largest: int = LARGEST_WEIGHT
) -> IntegerWeights:
    """The node's filters times their source channels' scales, as whole numbers of at most ``largest``."""
    source_scale = by_weight(node, source_scales)
    folded = node.weight * source_scale
    scale = np.maximum(np.abs(folded).max((1, 2, 3), keepdims=True), 1e-30) / largest
    weight = _rounded_evenly(folded / scale).clip(-largest, largest)
    # Rounding the weights shifts the average output, and the bias can take that back.
    drift = (weight * scale / source_scale - node.weight) * by_weight(node, source_means)
    return IntegerWeights(weight, scale.ravel(), node.bias - drift.sum((1, 2, 3)))


def by_weight(node: Conv, values: np.ndarray) -> np.ndarray:
    """A value for each source channel, shaped to multiply the weights that read that channel."""
    return np.repeat(values.reshape(node.groups, -1), len(node.weight) // node.groups, 0)[..., None, None]


def _rounded_evenly(weight: np.ndarray) -> np.ndarray:
    """Round so that the errors of each window's taps add up to nearly nothing (Guo et al., arXiv 2202.07471).

    Neighbouring pixels are alike, so those errors then mostly cancel in the output too.
    """
    taps = weight.reshape(*weight.shape[:2], -1)
    if taps.shape[2] == 1:
        return np.rint(weight)
    errors = taps - np.rint(taps)
    owed = np.rint(errors.sum(2, keepdims=True))
    turned = np.argsort(np.argsort(-errors * np.sign(owed), 2), 2) < np.abs(owed)  # those that were nearest to a tie
    return (np.rint(taps) + np.sign(owed) * turned).reshape(weight.shape)


def stays_float(graph: Graph, node: Node) -> bool:
    """Results are not rounded, and nor are pooled vectors, which cost next to nothing."""

    def is_result(reader: Node | Output) -> bool:
        view = reader.view if isinstance(reader, Output) else reader.source
        return isinstance(reader, Output | Argmax) and graph.whole_producer(view) is node

    return node.output.size == (1, 1) or all(map(is_result, graph.readers[node]))
