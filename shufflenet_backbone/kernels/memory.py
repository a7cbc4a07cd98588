"""Where each plane lies in the arena, the one block of memory that holds all maps."""

import numpy as np

from ..errors import InputError
from ..graph.graph import Node, View, is_dense
from ..graph.quantising import Quantisation
from .chains import Chain, window_of
from .layout import Layout
from .program import ALIGNMENT, Region
from .tiling import MOST_PIXELS

CACHED = 2 << 20  # bytes
MOST_BYTES = (1 << 31) - 1  # offsets are 32-bit


def check_addressable(size: int) -> None:
    """Raise if ``size`` bytes are more than a 32-bit offset can reach."""
    if size > MOST_BYTES:
        raise InputError("the image is too large for the fused kernels: its maps would pass 2 GiB")


class Memory:
    """Gives each map a place in the arena, and reuses the places of maps that have been released."""

    def __init__(self, layout: Layout, quantisation: Quantisation, integer_bytes: int, threads: int) -> None:
        self.layout, self.graph, self.quantisation = layout, layout.graph, quantisation
        self._plane_offset = np.zeros(layout.plane_count, np.int64)  # in bytes
        self._plane_bytes: dict[Node, int] = {}
        self._scratch_bytes: dict[Node, int] = {}  # for one thread
        self._held: dict[Node, range] = {}
        self._history: set[tuple[range, object]] = set()
        self.integer_bytes, self.threads, self.arena_bytes = integer_bytes, threads, 0
        # Kernels read a little way past a map, and drop what they find: padding, and the end of a ragged tile.
        windows = [window_of(node) for node in self.graph.nodes]
        self._margin = ALIGNMENT * max(window.padding[1] + MOST_PIXELS * window.stride[1] for window in windows)

    def item_bytes(self, view: View) -> int:
        """The size of one stored value."""
        return self.integer_bytes if self.quantisation.is_integer(view) else 4

    def row_bytes(self, node: Node) -> int:
        """The size of one row of the node's map, over all its planes."""
        return len(self.layout.planes[node]) * self._row_items(node) * self.item_bytes(node.output)

    def plane_offsets(self, view: View) -> np.ndarray:
        """In elements, as all offsets that kernels read are."""
        return self._plane_offset[np.unique(self.layout.positions(view)[0])] // self.item_bytes(view)

    def channel_offsets(self, view: View) -> np.ndarray:
        """Where in the arena each channel's first pixel lies, in elements."""
        planes, lanes = self.layout.positions(view)
        return self._plane_offset[planes] // self.item_bytes(view) + lanes

    def shift(self, node: Node, thread: int, first_row: int) -> int:
        """What to add to the offsets of a map of which a thread holds only the band from ``first_row``."""
        if node not in self._scratch_bytes:
            return 0
        return thread * self._scratch_bytes[node] // self.item_bytes(node.output) - first_row * self._row_items(node)

    def region(self, node: Node, shift: int, rows: range, planes: range | None = None, flat: bool = False) -> Region:
        """Some rows of some of a node's planes; with ``flat``, as one long row."""
        planes, item = planes or range(len(self.layout.planes[node])), self.item_bytes(node.output)
        width, row = node.output.size[1], self._row_items(node)
        offset = int(self._plane_offset[self.layout.planes[node][planes.start]]) + (shift + rows.start * row) * item
        shape = (width * len(rows), 1) if flat else (width, len(rows))
        return Region(offset, *shape, len(planes), row, self._plane_bytes[node] // item)

    def allocate(self, chain: Chain, finished: set[Node]) -> None:
        """Make room for a chain's maps. ``finished`` are those that nothing after the chain reads."""
        read = [source for node in chain.nodes for view in node.inputs for source in self.graph.producers(view)]
        for node in chain.nodes:
            residual = self.graph.whole_producer(node.residual) if node.residual and is_dense(node) else None
            spent = residual in finished and read.count(residual) == 1
            if node in chain.scratch:
                self._place(node, chain.tallest(node), copies=self.threads)
            elif residual and spent and self.item_bytes(residual.output) == self.item_bytes(node.output):
                # Writing over the residual as it is read halves the traffic of a unit's widest layer.
                self._held[node], self._plane_bytes[node] = (self._held.pop(residual), self._plane_bytes[residual])
                self._plane_offset[self.layout.planes[node]] = self._plane_offset[self.layout.planes[residual]]
            else:
                self._place(node, node.output.size[0])

    def release(self, nodes: set[Node]) -> None:
        """Let later maps take the places of these nodes' maps."""
        for node in nodes:
            self._held.pop(node, None)

    def _row_items(self, node: Node) -> int:
        return node.output.size[1] * self.layout.width(node)

    def _place(self, node: Node, rows: int, copies: int | None = None) -> None:
        planes = self.layout.planes[node]
        # An odd count of cache lines keeps a pixel's planes from all falling in one cache set.
        lines = -(-rows * self._row_items(node) * self.item_bytes(node.output) // ALIGNMENT) | 1
        self._plane_bytes[node], size = lines * ALIGNMENT, lines * ALIGNMENT * len(planes)
        if copies:
            self._scratch_bytes[node], size = size, size * copies
        start = self._margin
        # Taking a cache line from another core is slow. Maps of one shape are shared among the threads
        # alike, so with several threads they reuse only each other's memory, unless too large to be in a core's cache.
        shape = (size if copies else self._plane_bytes[node], copies)
        foreign = [span for span, other in self._history if other != shape and self.threads > 1 and size < CACHED]
        for held in sorted([*self._held.values(), *foreign], key=lambda span: span.start):
            if held.start - start >= size:
                break
            start = max(start, held.stop)
        self._held[node] = range(start, start + size)
        self._history.add((self._held[node], shape))
        self._plane_offset[planes] = start + np.arange(len(planes)) * self._plane_bytes[node]
        self.arena_bytes = max(self.arena_bytes, start + size + self._margin)
        check_addressable(self.arena_bytes)
