"""This module decides which lane of which plane holds each channel.

A plane is one vector of channels for every pixel of a map. A channel's slot is ``plane * lanes + lane``.

A dense convolution reads through a list of offsets and may write in any order, so its layout is free to follow its
groups. Every other op works lane by lane, and so keeps its source's layout.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from ..graph.graph import Argmax, Combine, Conv, Graph, Input, Node, View, is_dense
from ..graph.quantising import Statistics

COLOURS = 4  # an input of up to this many channels gets planes that are one word wide
_NO_GROUP = -1


@dataclass(frozen=True, eq=False, kw_only=True)
class Repack(Conv):
    """A copy into another layout, written as an identity convolution. A rare op needs one to line up its operands."""

    like: View | None  # the view whose layout the copy takes, if it must match one

    @property
    def depthwise(self) -> bool:
        """It is never depthwise, even with one channel, since only a dense convolution may choose its layout."""
        return False


class Misfit(NamedTuple):
    """An operand that must be copied into another layout before its node can read it."""

    node: Node
    operand: str  # the name of the node's field
    like: View | None = None  # the view whose layout it must match, if there is one


def output_groups(node: Conv) -> np.ndarray:
    """Return the index of each output channel's group."""
    channels = len(node.weight)
    return np.arange(channels) // (channels // node.groups)


def lay_out(graph: Graph, statistics: Statistics | None, lanes: int) -> tuple["Layout", Statistics | None]:
    """Return a layout of ``graph`` with any copies that it needs, and statistics that cover those copies too."""
    word_lanes = 1 if statistics is None else COLOURS
    while True:
        layout = Layout(graph, lanes, word_lanes)
        misfit = layout.place_all()
        if misfit is None:
            return layout, statistics
        copied: View = getattr(misfit.node, misfit.operand)
        graph = _with_repack(graph, misfit, copied)
        if statistics is not None:
            statistics = Statistics(*(np.append(values, values[copied.channels]) for values in statistics))


def _with_repack(graph: Graph, misfit: Misfit, copied: View) -> Graph:
    """Return a graph in which the misfit's node reads a copy of its operand ``copied``."""
    count = len(copied.channels)
    output = View(graph.channel_count + np.arange(count), copied.size)
    identity = torch.eye(count)[..., None, None]
    repack = Repack(output=output, source=copied, filters=identity, biases=torch.zeros(count), like=misfit.like)
    changes: dict[str, Any] = {misfit.operand: output}
    reader = replace(misfit.node, **changes)
    index = graph.nodes.index(misfit.node)
    nodes = [*graph.nodes[:index], repack, reader, *graph.nodes[index + 1 :]]
    return Graph(nodes, graph.outputs, graph.structure)


class Layout:
    """The planes of a graph's nodes, once ``place_all`` has run. A narrow input's planes have ``word_lanes`` lanes."""

    def __init__(self, graph: Graph, lanes: int, word_lanes: int) -> None:
        self.graph = graph
        self.lanes = lanes
        self.word_lanes = word_lanes
        self.planes: dict[Node, range] = {}  # numbered over the whole graph
        self.plane_count = 0
        self._slot_of_channel = np.zeros(graph.channel_count, int)  # counted over the whole graph too

    def place_all(self) -> Misfit | None:
        """Give every node its planes and return None, or stop at the first misfit and return that."""
        residual_groups = self._residual_groups()
        for node in self.graph.nodes:
            misfit = self._find_misfit(node)
            if misfit is not None:
                return misfit
            slots = self._choose_slots(node, residual_groups)
            self._slot_of_channel[node.output.channels] = self.plane_count * self.lanes + slots
            planes = int(slots.max()) // self.lanes + 1
            self.planes[node] = range(self.plane_count, self.plane_count + planes)
            self.plane_count += planes
        return None

    def plane_lanes(self, node: Node) -> int:
        """Return the lanes in each of the node's planes. Only an input of a few channels has less than a vector."""
        if not isinstance(node, Input) or len(node.output.channels) > COLOURS:
            return self.lanes
        for reader in self.graph.readers[node]:
            if not is_dense(reader) or reader.residual or self.graph.producers(reader.source) != [node]:
                return self.lanes
        return self.word_lanes

    def positions(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Return each channel's plane and each channel's lane."""
        return np.divmod(self._slot_of_channel[view.channels], self.lanes)

    def slots(self, view: View) -> np.ndarray:
        """Return each channel's slot, counting only the view's own planes."""
        planes, lanes = self.positions(view)
        _, planes_within_view = np.unique(planes, return_inverse=True)
        return planes_within_view * self.lanes + lanes

    def _find_misfit(self, node: Node) -> Misfit | None:
        if is_dense(node) and not isinstance(node, Repack) and _has_repeats(node.source.channels):
            return Misfit(node, "source")
        operands = _lanewise_operands(node)
        if not operands:
            return None
        (first_name, first), *others = operands.items()
        slots = self.slots(first)
        if _has_repeats(slots):
            return Misfit(node, first_name)
        for name, view in others:
            if not np.array_equal(self.slots(view), slots):
                return Misfit(node, name, like=first)
        return None

    def _choose_slots(self, node: Node, residual_groups: np.ndarray) -> np.ndarray:
        """Return the slot of each of the node's channels, counting from its first plane."""
        if isinstance(node, Input | Argmax):
            planes, lanes = np.divmod(np.arange(len(node.output.channels)), self.plane_lanes(node))
            return planes * self.lanes + lanes
        operands = list(_lanewise_operands(node).values())
        if operands:
            return self.slots(operands[0])
        if isinstance(node, Repack) and node.like:
            return self.slots(node.like)
        assert isinstance(node, Conv)
        groups = residual_groups[node.output.channels]
        if (groups == _NO_GROUP).any():
            groups = output_groups(node)
        return self._slots_by_group(groups)

    def _residual_groups(self) -> np.ndarray:
        """Return, for each channel that is a residual, its group in the convolution that adds it.

        That convolution inherits the residual's layout, so the layout should suit its groups.
        """
        groups = np.full(self.graph.channel_count, _NO_GROUP)
        for node in self.graph.nodes:
            if is_dense(node) and node.residual:
                groups[node.residual.channels] = output_groups(node)
        return groups

    def _slots_by_group(self, groups: np.ndarray) -> np.ndarray:
        """Start each group on a new plane, since a plane that two groups shared would read the sources of both."""
        slots = np.zeros(len(groups), int)
        start = 0
        for group in np.unique(groups):
            channels = np.flatnonzero(groups == group)
            slots[channels] = start + np.arange(len(channels))
            start += math.ceil(len(channels) / self.lanes) * self.lanes
        return slots


def _lanewise_operands(node: Node) -> dict[str, View]:
    """Return the operands that must have the same layout as the node's output, by the names of their fields."""
    if isinstance(node, Input | Argmax):
        return {}
    operands = {}
    if not is_dense(node):
        operands["source"] = node.source
    if node.residual:
        operands["residual"] = node.residual
    if isinstance(node, Combine):
        operands["other"] = node.other
    return operands


def _has_repeats(numbers: np.ndarray) -> bool:
    return len(np.unique(numbers)) < len(numbers)
