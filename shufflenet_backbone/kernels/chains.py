"""Fusing layers: a chain runs band by band, and the maps inside it never leave the cache."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from ..graph.graph import Conv, Graph, Input, MaxPool, Node, Window
from .processor import CACHE_BUDGET

STENCIL_ROWS = 4  # bands are cut at multiples of it, which suit a depthwise layer's tiles
FEWEST_PIXELS = 200  # in a band; with fewer, fetching the weights again and the ragged last tile start to show
ROWS_WITH_OVERLAP = 8  # the least in a band when its first row is also the last of the band before


@dataclass
class Chain:
    """Nodes that all run on one band of rows before any starts the next band."""

    nodes: list[Node]
    scratch: list[Node]  # those that only the next node reads, of which only a band exists at a time
    bands: list[list[list[range]]]  # by thread, then band: the rows that each node computes

    def tallest(self, node: Node) -> int:
        """The most rows of ``node`` that any band computes."""
        return max(len(band[self.nodes.index(node)]) for bands in self.bands for band in bands)


def find_chains(graph: Graph, row_bytes: Callable[[Node], int], threads: int) -> list[Chain]:
    """Every node in one chain, in the order to run. ``row_bytes`` gives the size of a row of a node's map."""
    chains: dict[Node, list[Node]] = {}  # by their last node
    for node in graph.nodes:
        earlier, *others = graph.producers(node.source) if node.inputs else [node]
        large = row_bytes(earlier) * earlier.output.size[0] > CACHE_BUDGET // 2
        joins = large and not others and graph.readers[earlier] == [node] and _can_follow(earlier, node)
        chains[node] = [*chains.pop(earlier), node] if joins else [node]

    merged: list[tuple[list[Node], list[Node]]] = []
    for nodes in chains.values():
        # A lone 1x1 convolution reads each band of the map before it while that is still in cache.
        node = nodes[0]
        pointwise = nodes == [node] and isinstance(node, Conv) and node.window == Window()
        previous_chain = merged[-1][0] if merged else []
        if pointwise and previous_chain and previous_chain[-1] in graph.producers(node.source):
            previous_chain.append(node)
        else:
            merged.append((nodes, nodes[:-1]))
    return [Chain(nodes, scratch, _bands(graph, nodes, row_bytes, threads)) for nodes, scratch in merged]


def _can_follow(earlier: Node, node: Node) -> bool:
    if not (isinstance(node, Conv | MaxPool) and isinstance(earlier, Input | Conv | MaxPool)):
        return False
    # Bands of a stride-1 filter share so many rows that computing them twice costs more than the cache saves.
    return isinstance(earlier, Input) or node.window.extent[0] - node.window.stride[0] <= 1


def window_of(node: object) -> Window:
    """That of a convolution or a pool; 1x1 for anything else."""
    return getattr(node, "window", Window())


def _bands(graph: Graph, nodes: list[Node], row_bytes: Callable[[Node], int], threads: int) -> list[list[list[range]]]:
    height, width = nodes[-1].output.size
    touched = {*nodes, *(producer for node in nodes for view in node.inputs for producer in graph.producers(view))}
    total_bytes = sum(row_bytes(node) * node.output.size[0] for node in touched)
    overlapping = any(window_of(node).extent[0] > window_of(node).stride[0] for node in nodes[1:])
    rows = max(CACHE_BUDGET * height // total_bytes, ROWS_WITH_OVERLAP if overlapping else 1, FEWEST_PIXELS // width)
    unit = STENCIL_ROWS if min(rows, height // threads) >= STENCIL_ROWS else 1

    def with_sources(last: range) -> list[range]:
        needed = [last]
        for node in reversed(nodes[1:]):
            needed.insert(0, source_rows(node, needed[0]))
        return needed

    shares = split_evenly(range(height), threads)
    return [
        [with_sources(band) for band in split_evenly(share, -(-len(share) // (rows // unit * unit)), unit)]
        for share in shares
    ]


def source_rows(node: Node, rows: range) -> range:
    """Those that exist of the rows under ``rows``, or else the nearest one."""
    window = window_of(node)
    extent, stride, pad = window.extent[0], window.stride[0], window.padding[0]
    start, stop, limit = (rows.start * stride - pad, (rows.stop - 1) * stride - pad + extent, node.source.size[0])
    return range(min(max(start, 0), limit - 1), max(min(stop, limit), 1))


def split_evenly(items: range, parts: int, unit: int = 1) -> list[range]:
    """Cut at multiples of ``unit``."""
    units = -(-len(items) // unit)
    cuts = [unit * -(-units * part // max(parts, 1)) for part in range(parts + 1)]
    return [items[start:stop] for start, stop in pairwise(cuts)]
