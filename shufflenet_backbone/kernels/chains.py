"""This module groups layers into chains. A chain runs band by band, so the maps inside it never leave the cache."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

from ..graph.graph import ROWS, Conv, Graph, Input, MaxPool, Node, Window
from .processor import CACHE_BUDGET

STENCIL_ROWS = 4  # bands are cut at multiples of this, which suit a depthwise layer's tiles
MIN_BAND_PIXELS = 200  # with fewer, reloading the weights and computing the remainder of pixels start to show
MIN_OVERLAPPING_ROWS = 8  # in a band whose first source row is also the last of the band before

RowBytes = Callable[[Node], int]  # a function that gives the size of one row of a node's map


@dataclass
class Chain:
    """Nodes that all run on one band of rows before any starts the next band."""

    nodes: list[Node]
    scratch: list[Node]  # the nodes that only the next one reads. Only one band of their maps exists at a time
    bands: list[list[list[range]]]  # by thread, then by band: the rows that each node computes

    def band_height(self, node: Node) -> int:
        """Return the most rows of ``node`` that any band computes."""
        index = self.nodes.index(node)
        return max(len(band[index]) for bands in self.bands for band in bands)


def find_chains(graph: Graph, row_bytes: RowBytes, threads: int) -> list[Chain]:
    """Put every node in one chain, and return the chains in the order to run them."""
    by_last_node: dict[Node, list[Node]] = {}
    for node in graph.nodes:
        earlier = _node_to_follow(graph, node, row_bytes)
        if earlier is None:
            by_last_node[node] = [node]
        else:
            by_last_node[node] = [*by_last_node.pop(earlier), node]

    chains: list[Chain] = []
    for nodes in by_last_node.values():
        # A lone 1x1 convolution joins the chain before it, to read each band of that while it is still in cache.
        if chains and _is_lone_pointwise(nodes) and chains[-1].nodes[-1] in graph.producers(nodes[0].source):
            chains[-1].nodes.append(nodes[0])
        else:
            chains.append(Chain(nodes, scratch=nodes[:-1], bands=[]))
    for chain in chains:
        chain.bands = _bands(graph, chain.nodes, row_bytes, threads)
    return chains


def _node_to_follow(graph: Graph, node: Node, row_bytes: RowBytes) -> Node | None:
    """Return the node whose chain ``node`` should join, or None if it should start a chain."""
    if not isinstance(node, Conv | MaxPool):
        return None
    earlier, *other_producers = graph.producers(node.source)
    if other_producers or graph.readers[earlier] != [node] or not isinstance(earlier, Input | Conv | MaxPool):
        return None
    if _map_bytes(earlier, row_bytes) <= CACHE_BUDGET // 2:  # the whole map stays in cache anyway
        return None
    # Bands under a stride-1 filter share so many rows that computing those twice costs more than the cache saves.
    if _rows_shared_by_bands(node) > 1 and not isinstance(earlier, Input):
        return None
    return earlier


def _is_lone_pointwise(nodes: list[Node]) -> bool:
    return len(nodes) == 1 and isinstance(nodes[0], Conv) and nodes[0].window == Window()


def _map_bytes(node: Node, row_bytes: RowBytes) -> int:
    return row_bytes(node) * node.output.size[ROWS]


def _rows_shared_by_bands(node: Node) -> int:
    """Return the number of source rows that two neighbouring bands of ``node`` both read."""
    window = window_of(node)
    return max(window.extent[ROWS] - window.stride[ROWS], 0)


def window_of(node: Node) -> Window:
    """Return the window of a convolution or a pool, and a 1x1 window for any other node."""
    return node.window if isinstance(node, Conv | MaxPool) else Window()


def _bands(graph: Graph, nodes: list[Node], row_bytes: RowBytes, threads: int) -> list[list[list[range]]]:
    """Return the ``bands`` of a chain of these nodes."""
    height = nodes[-1].output.size[ROWS]
    most_rows = _rows_that_fit_the_cache(graph, nodes, row_bytes)
    unit = STENCIL_ROWS if min(most_rows, height // threads) >= STENCIL_ROWS else 1
    most_rows -= most_rows % unit

    bands_by_thread = []
    for thread_rows in split_evenly(range(height), threads):
        band_count = math.ceil(len(thread_rows) / most_rows)
        bands = split_evenly(thread_rows, band_count, unit)
        bands_by_thread.append([_rows_of_each_node(nodes, rows) for rows in bands])
    return bands_by_thread


def _rows_that_fit_the_cache(graph: Graph, nodes: list[Node], row_bytes: RowBytes) -> int:
    """Return how many rows of the last node a band may have. It is never so few that bands become wasteful."""
    height, width = nodes[-1].output.size
    read_or_written = set(nodes)
    for node in nodes:
        read_or_written.update(graph.nodes_read_by(node))
    total_bytes = sum(_map_bytes(node, row_bytes) for node in read_or_written)
    overlapping = any(_rows_shared_by_bands(node) for node in nodes[1:])
    fewest_rows = max(MIN_OVERLAPPING_ROWS if overlapping else 1, MIN_BAND_PIXELS // width)
    return max(CACHE_BUDGET * height // total_bytes, fewest_rows)


def _rows_of_each_node(nodes: list[Node], last_rows: range) -> list[range]:
    """Return the rows that each node of a chain must compute, for the last node to compute ``last_rows``."""
    rows = [last_rows]
    for node in reversed(nodes[1:]):
        rows.insert(0, _source_rows(node, rows[0]))
    return rows


def _source_rows(node: Node, rows: range) -> range:
    """Return the source rows that ``rows`` of the node read. If they read only padding, return the nearest row."""
    window = window_of(node)
    source_height = node.source.size[ROWS]
    start = rows.start * window.stride[ROWS] - window.padding[ROWS]
    stop = (rows.stop - 1) * window.stride[ROWS] - window.padding[ROWS] + window.extent[ROWS]
    start = min(max(start, 0), source_height - 1)
    stop = max(min(stop, source_height), 1)
    return range(start, stop)


def split_evenly(items: range, parts: int, unit: int = 1) -> list[range]:
    """Cut ``items`` into so many parts of nearly equal length, at multiples of ``unit``. Some may be empty."""
    if parts == 0:
        return []
    units = math.ceil(len(items) / unit)
    cuts = [unit * math.ceil(units * part / parts) for part in range(parts + 1)]
    return [items[start:stop] for start, stop in pairwise(cuts)]
