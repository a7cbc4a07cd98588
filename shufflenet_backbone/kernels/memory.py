"""This module decides where each plane lies in the arena, which is the one block of memory that holds all maps."""

import math

import numpy as np

from shufflenet_runtime.executors.workspace import ALIGNMENT

from ..errors import InputError
from ..graph.graph import COLUMNS, ROWS, Node, View, is_dense
from ..graph.quantising import Quantisation
from .chains import Chain, window_of
from .convolve import MAX_MR
from .layout import Layout
from .program import FLOAT_BYTES, Region

CORE_CACHE_BYTES = 2 << 20  # a map of this size or more is not expected to stay in one core's cache
MAX_BYTES = (1 << 31) - 1  # offsets are 32-bit


def check_addressable(size: int) -> None:
    """Raise if ``size`` bytes are more than a 32-bit offset can reach."""
    if size > MAX_BYTES:
        raise InputError("the image is too large for the fused kernels: its maps would pass 2 GiB")


class Memory:
    """The plan of the arena. It gives each map a span of bytes, and reuses the spans of maps that were released."""

    def __init__(self, layout: Layout, quantisation: Quantisation, integer_bytes: int, threads: int) -> None:
        self.layout = layout
        self.graph = layout.graph
        self.quantisation = quantisation
        self.integer_bytes = integer_bytes
        self.threads = threads
        self.arena_bytes = 0
        self._plane_starts = np.zeros(layout.plane_count, np.int64)  # in bytes
        self._plane_bytes: dict[Node, int] = {}
        self._scratch_bytes: dict[Node, int] = {}  # for one thread
        self._live_spans: dict[Node, range] = {}
        self._spans_ever_used: set[tuple[range, object]] = set()  # each with how its map was split among threads

        # Kernels read a little way past a map and drop what they find: the padding, and the end of a row's last tile.
        windows = [window_of(node) for node in self.graph.nodes]
        overrun_pixels = max(window.padding[COLUMNS] + MAX_MR * window.stride[COLUMNS] for window in windows)
        self._margin = ALIGNMENT * overrun_pixels

    def element_bytes(self, view: View) -> int:
        """Return the size of one stored value."""
        return self.integer_bytes if self.quantisation.is_integer(view) else FLOAT_BYTES

    def row_bytes(self, node: Node) -> int:
        """Return the size of one row of the node's map, over all its planes."""
        return len(self.layout.planes[node]) * self._row_length(node) * self.element_bytes(node.output)

    def plane_offsets(self, view: View) -> np.ndarray:
        """Return where in the arena each of the view's planes starts, in elements."""
        planes, _ = self.layout.positions(view)
        return self._plane_starts[np.unique(planes)] // self.element_bytes(view)

    def channel_offsets(self, view: View) -> np.ndarray:
        """Return where in the arena each channel's first pixel lies, in elements."""
        planes, lanes = self.layout.positions(view)
        return self._plane_starts[planes] // self.element_bytes(view) + lanes

    def band_offset(self, node: Node, thread: int, first_row: int) -> int:
        """Return what to add to an offset in the node's map, to find that element in a thread's band of it.

        It is 0 unless the map is scratch, of which each thread holds only the band that starts at ``first_row``.
        """
        if node not in self._scratch_bytes:
            return 0
        thread_start = thread * self._scratch_bytes[node] // self.element_bytes(node.output)
        return thread_start - first_row * self._row_length(node)

    def region(self, node: Node, offset: int, rows: range, planes: range | None = None, flat: bool = False) -> Region:
        """Return the region that holds some rows of a node's map.

        Args:
            node: The node whose map it is.
            offset: The elements by which to move the region, such as a ``band_offset``.
            rows: The rows of the map.
            planes: The planes, counted from the node's first. The default is all of them.
            flat: Whether to describe the rows as one long row.
        """
        if planes is None:
            planes = range(len(self.layout.planes[node]))
        element_bytes = self.element_bytes(node.output)
        row_length = self._row_length(node)
        plane_start = int(self._plane_starts[self.layout.planes[node][planes.start]])
        width = node.output.size[COLUMNS]
        return Region(
            offset=plane_start + (offset + rows.start * row_length) * element_bytes,
            width=width * len(rows) if flat else width,
            height=1 if flat else len(rows),
            planes=len(planes),
            row_step=row_length,
            plane_step=self._plane_bytes[node] // element_bytes,
        )

    def allocate(self, chain: Chain, finished: set[Node]) -> None:
        """Make room for a chain's maps. ``finished`` are the nodes that nothing after the chain reads."""
        reads = [producer for node in chain.nodes for producer in self.graph.nodes_read_by(node)]
        overwritable = {node for node in finished if reads.count(node) == 1}
        for node in chain.nodes:
            residual = self._residual_of_the_same_size(node)
            if node in chain.scratch:
                self._place(node, chain.band_height(node), is_scratch=True)
            elif residual is not None and residual in overwritable:
                # Writing over the residual as it is read halves the memory traffic of a unit's widest layer.
                self._live_spans[node] = self._live_spans.pop(residual)
                self._plane_bytes[node] = self._plane_bytes[residual]
                self._plane_starts[self.layout.planes[node]] = self._plane_starts[self.layout.planes[residual]]
            else:
                self._place(node, node.output.size[ROWS], is_scratch=False)

    def release(self, nodes: set[Node]) -> None:
        """Let later maps take the spans of these nodes' maps."""
        for node in nodes:
            self._live_spans.pop(node, None)

    def _row_length(self, node: Node) -> int:
        """Return the elements in one row of one of the node's planes."""
        return node.output.size[COLUMNS] * self.layout.plane_lanes(node)

    def _residual_of_the_same_size(self, node: Node) -> Node | None:
        """Return the node whose whole map a dense convolution adds, if that map takes as many bytes as the result."""
        if not is_dense(node) or node.residual is None:
            return None
        residual = self.graph.whole_producer(node.residual)
        if residual is None or self.element_bytes(residual.output) != self.element_bytes(node.output):
            return None
        return residual

    def _place(self, node: Node, rows: int, is_scratch: bool) -> None:
        """Give the node a span for so many rows of its map. Scratch has those rows once for each thread."""
        planes = self.layout.planes[node]
        cache_lines = math.ceil(rows * self._row_length(node) * self.element_bytes(node.output) / ALIGNMENT)
        if cache_lines % 2 == 0:  # an odd number keeps a pixel's planes from all falling in one cache set
            cache_lines += 1
        plane_bytes = cache_lines * ALIGNMENT
        size = plane_bytes * len(planes)
        if is_scratch:
            self._scratch_bytes[node] = size
            size *= self.threads

        split = ("scratch", size) if is_scratch else ("map", plane_bytes)
        start = self._first_gap(size, self._spans_to_avoid(size, split))
        span = range(start, start + size)
        self._live_spans[node] = span
        self._spans_ever_used.add((span, split))
        self._plane_bytes[node] = plane_bytes
        self._plane_starts[planes] = start + np.arange(len(planes)) * plane_bytes
        self.arena_bytes = max(self.arena_bytes, span.stop + self._margin)
        check_addressable(self.arena_bytes)

    def _spans_to_avoid(self, size: int, split: object) -> list[range]:
        """Return the spans that a new map may not overlap. Maps of equal ``split`` are shared among threads alike."""
        spans = list(self._live_spans.values())
        # Taking a cache line from another core is slow. So with several threads, a map that fits in cache reuses only
        # the memory of maps in which each thread had the same part.
        if self.threads > 1 and size < CORE_CACHE_BYTES:
            spans += [span for span, other_split in self._spans_ever_used if other_split != split]
        return spans

    def _first_gap(self, size: int, taken: list[range]) -> int:
        """Return the start of the first ``size`` bytes that overlap none of the ``taken`` spans."""
        start = self._margin
        for span in sorted(taken, key=lambda span: span.start):
            if span.start - start >= size:
                break
            start = max(start, span.stop)
        return start
