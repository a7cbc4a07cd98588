"""Which lane of which plane holds each channel.

A plane is one vector of channels for every pixel of a map. Dense convolutions read through lists of offsets
and may write in any order, so their layouts are free to follow the groups. Other ops keep their source's.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch

from ..graph.graph import Argmax, Conv, Graph, Input, Node, View, is_dense
from ..graph.quantising import Statistics

COLOURS = 4  # an input of up to this many channels gets planes that are one word wide


@dataclass(frozen=True, eq=False, kw_only=True)
class Repack(Conv):
    """A copy, as an identity convolution, for the rare op whose operands do not line up."""

    like: View | None

    @property
    def depthwise(self) -> bool:
        """Never, even with one channel: only a dense convolution may choose its layout."""
        return False


def output_groups(node: Conv) -> np.ndarray:
    """For each output channel, the index of its group."""
    return np.arange(len(node.weight)) // (len(node.weight) // node.groups)


def lay_out(graph: Graph, statistics: Statistics | None, lanes: int) -> tuple["Layout", Statistics | None]:
    """The layout's graph is ``graph`` with any copies that it needs, and the statistics cover those too."""
    while True:
        layout = Layout(graph, lanes, COLOURS if statistics else 1)
        if (misfit := layout.place_all()) is None:
            return layout, statistics
        node, operand, like = misfit
        view = getattr(node, operand)
        count = len(view.channels)
        output = View(graph.channel_count + np.arange(count), view.size)
        copy = Repack(
            output=output, source=view, filters=torch.eye(count)[..., None, None], offsets=torch.zeros(count), like=like
        )
        at = graph.nodes.index(node)
        changes: dict = {operand: output}
        graph = Graph(
            [*graph.nodes[:at], copy, replace(node, **changes), *graph.nodes[at + 1 :]], graph.outputs, graph.structure
        )
        statistics = statistics and Statistics(*(np.append(row, row[view.channels]) for row in statistics))


class Layout:
    """The planes of a graph's nodes, once ``place_all`` has run. ``word`` is the lanes of a narrow input."""

    def __init__(self, graph: Graph, lanes: int, word: int) -> None:
        self.graph, self.lanes, self.word = graph, lanes, word
        self.planes: dict[Node, range] = {}  # numbered over the whole graph
        self.plane_count = 0
        self._slot = np.zeros(graph.channel_count, int)  # plane * lanes + lane

    def place_all(self) -> tuple[Node, str, View | None] | None:
        """Stops at an operand that must first be copied, and returns it with the view that it must match."""
        wanted = self._wanted_groups()
        for node in self.graph.nodes:
            names = ["residual"] if is_dense(node) else ["source", "residual", "other"]
            in_step = {name: view for name in names if (view := getattr(node, name, None))}
            if (
                is_dense(node)
                and len(np.unique(node.source.channels)) < len(node.source.channels)
                and not isinstance(node, Repack)
            ):
                return node, "source", None
            if isinstance(node, Input | Argmax):
                planes, lanes = np.divmod(np.arange(len(node.output.channels)), self.width(node))
                slots = planes * self.lanes + lanes
            elif in_step:
                (name, leader), *followers = in_step.items()
                slots = self.slots(leader)
                if len(set(slots.tolist())) < len(slots):  # a channel that appears twice
                    return node, name, None
                for name, view in followers:
                    if not np.array_equal(self.slots(view), slots):
                        return node, name, leader
            elif isinstance(node, Repack) and node.like:
                slots = self.slots(node.like)
            else:
                assert isinstance(node, Conv)
                groups = wanted[node.output.channels]
                slots = self._by_group(groups if groups.min() >= 0 else output_groups(node))
            self._slot[node.output.channels] = self.plane_count * self.lanes + slots
            self.planes[node] = range(self.plane_count, self.plane_count + int(slots.max()) // self.lanes + 1)
            self.plane_count = self.planes[node].stop
        return None

    def width(self, node: Node) -> int:
        """The lanes that each of its planes has."""
        if not isinstance(node, Input) or len(node.output.channels) > COLOURS:
            return self.lanes
        readers = self.graph.readers[node]
        only_convolved = all(
            is_dense(r) and not r.residual and self.graph.producers(r.source) == [node] for r in readers
        )
        return self.word if only_convolved else self.lanes

    def positions(self, view: View) -> tuple[np.ndarray, np.ndarray]:
        """Each channel's plane and lane."""
        return np.divmod(self._slot[view.channels], self.lanes)

    def slots(self, view: View) -> np.ndarray:
        """Each channel's place when the view's planes are laid end to end."""
        planes, lanes = self.positions(view)
        return np.unique(planes, return_inverse=True)[1] * self.lanes + lanes

    def _wanted_groups(self) -> np.ndarray:
        """For each channel, its group in the convolution that will add to it, and so inherit its layout."""
        wanted = np.full(self.graph.channel_count, -1)
        for node in self.graph.nodes:
            if is_dense(node) and node.residual:
                wanted[node.residual.channels] = output_groups(node)
        return wanted

    def _by_group(self, groups: np.ndarray) -> np.ndarray:
        """Each group starts a new plane, since a shared one would have to read the sources of both."""
        slots, start = np.zeros(len(groups), int), 0
        for group in np.unique(groups):
            members = np.flatnonzero(groups == group)
            slots[members] = start + np.arange(len(members))
            start += -(-len(members) // self.lanes) * self.lanes
        return slots
