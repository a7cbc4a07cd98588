"""This module defines the kernels' INT8 arithmetic: which maps are 8-bit, their scales, and the integer weights.

Every channel has its own scale and zero point, ``real = (stored - zero) * scale``. A convolution folds its
source's scales into its weights, so channels of different origin sit side by side with no requantising.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from ..errors import InputError
from .graph import Argmax, Conv, Graph, MaxPool, Node, Output, View

NUMBERING = 1  # raise it when tracing numbers channels differently: stored statistics are then measured again
LEVELS = 255  # the largest 8-bit value
LARGEST_WEIGHT = 127


class Statistics(NamedTuple):
    """What calibration found for each channel, indexed by its number. Numbers do not depend on the input's size."""

    low: np.ndarray
    high: np.ndarray
    mean: np.ndarray

    def stored(self) -> dict[str, Any]:
        """Return the entries that keep these statistics in a checkpoint's ``meta``."""
        return dict(int8=dict(numbering=NUMBERING, statistics=torch.from_numpy(np.stack(self))))

    @classmethod
    def load(cls, meta: dict[str, Any]) -> "Statistics | None":
        """Return the statistics in a checkpoint's ``meta``, or None if it has none under the present numbering."""
        stored = meta.get("int8")
        if not stored or stored.get("numbering") != NUMBERING:
            return None
        return cls(*stored["statistics"].numpy())


class IntegerWeights(NamedTuple):
    """A convolution's rounded weights. Its output is ``scale * conv(stored - zero, weight) + bias``."""

    weight: np.ndarray
    scale: np.ndarray
    bias: np.ndarray


class Quantisation:
    """How each channel of a graph is stored. With no statistics, every map stays in FP32, with a scale of 1."""

    def __init__(self, graph: Graph, statistics: Statistics | None = None) -> None:
        self._statistics = statistics
        self._integer = np.zeros(graph.channel_count, bool)
        self._scale = np.ones(graph.channel_count)
        self._zero = np.zeros(graph.channel_count)
        if statistics is None:
            return
        for node in graph.nodes:
            if isinstance(node, MaxPool):  # it picks one of its inputs, and so needs no new scale
                for table in (self._integer, self._scale, self._zero):
                    table[node.output.channels] = table[node.source.channels]
            elif not stays_float(graph, node):
                self._quantise(node.output.channels, statistics)

    def _quantise(self, channels: np.ndarray, statistics: Statistics) -> None:
        if np.isnan(statistics.mean[channels]).any():
            raise InputError("the calibration images were too small for this input; use larger ones")
        low = np.minimum(statistics.low[channels], 0)
        high = np.maximum(statistics.high[channels], 0)
        scale = np.maximum(high - low, 1e-8) / LEVELS
        self._integer[channels] = True
        self._scale[channels] = scale
        self._zero[channels] = np.rint(-low / scale)

    def is_integer(self, view: View) -> bool:
        """Return whether the map is stored in 8 bits. Raise if only some of its channels are."""
        integer = self._integer[view.channels]
        if integer.any() != integer.all():
            raise InputError("int8 cannot join a max-pooled pixel to other one-pixel maps, which stay in FP32")
        return bool(integer[0])

    def scale_and_zero(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's scale and each channel's zero point."""
        return self._scale[view.channels], self._zero[view.channels]

    def integer_weights(self, node: Conv) -> IntegerWeights:
        """Return the node's filters with its source's scales folded in, rounded to 8 bits by output channel."""
        assert self._statistics is not None
        source = node.source.channels
        return rounded_weights(node, self._scale[source], self._statistics.mean[source])

    def rounded_parameters(self, node: Conv) -> tuple[np.ndarray, np.ndarray]:
        """Return the real-valued weight and bias that the kernels' arithmetic amounts to."""
        if not self.is_integer(node.source):
            return node.weight, node.bias
        weight, scale, bias = self.integer_weights(node)
        source_scale = by_weight(node, self._scale[node.source.channels])
        return weight * scale[:, None, None, None] / source_scale, bias


def rounded_weights(
    node: Conv, source_scales: np.ndarray, source_means: np.ndarray, largest: int = LARGEST_WEIGHT
) -> IntegerWeights:
    """Return the node's filters times their source channels' scales, as whole numbers of at most ``largest``."""
    source_scale = by_weight(node, source_scales)
    folded = node.weight * source_scale
    peak = np.abs(folded).max((1, 2, 3), keepdims=True)
    scale = np.maximum(peak, 1e-30) / largest
    weight = _rounded_evenly(folded / scale).clip(-largest, largest)

    # Rounding the weights shifts the average output, and the bias can take that back.
    weight_error = weight * scale / source_scale - node.weight
    drift = (weight_error * by_weight(node, source_means)).sum((1, 2, 3))
    return IntegerWeights(weight, scale.ravel(), node.bias - drift)


def by_weight(node: Conv, values: np.ndarray) -> np.ndarray:
    """Reshape a value for each source channel, so that it multiplies the weights that read that channel."""
    by_group = values.reshape(node.groups, -1)
    by_output_channel = np.repeat(by_group, len(node.weight) // node.groups, 0)
    return by_output_channel[..., None, None]


def _rounded_evenly(weight: np.ndarray) -> np.ndarray:
    """Round so that the errors of each window's taps add up to nearly nothing (Guo et al., arXiv 2202.07471).

    Neighbouring pixels are alike, so those errors then mostly cancel in the output too.
    """
    taps = weight.reshape(*weight.shape[:2], -1)
    if taps.shape[2] == 1:
        return np.rint(weight)
    nearest = np.rint(taps)
    errors = taps - nearest
    total_error = np.rint(errors.sum(2, keepdims=True))
    # Make up each window's total by rounding that many taps the other way: those that were nearest to a tie.
    direction = np.sign(total_error)
    rank = np.argsort(np.argsort(-errors * direction, 2), 2)
    corrections = direction * np.where(rank < np.abs(total_error), 1, 0)
    return (nearest + corrections).reshape(weight.shape)


def stays_float(graph: Graph, node: Node) -> bool:
    """Return whether the node's map stays in FP32. Results do, and so do pooled vectors, which cost next to nothing."""

    def takes_it_as_a_result(reader: Node | Output) -> bool:
        if isinstance(reader, Output):
            return graph.whole_producer(reader.view) is node
        return isinstance(reader, Argmax) and graph.whole_producer(reader.source) is node

    return node.output.size == (1, 1) or all(takes_it_as_a_result(reader) for reader in graph.readers[node])
