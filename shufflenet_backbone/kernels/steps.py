"""This module turns each kind of node into steps, which are calls of kernels.

A node's constants are packed once. That gives a ``StepMaker``, which then makes the steps for any band of its rows.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..graph.graph import COLUMNS, ROWS, Combine, Conv, MaxPool, Mean, Node, Resize, Window, is_dense
from . import ops
from .convolve import REMAINDER_WORDS, Convolve
from .packing import Packer
from .program import Step
from .stencils import Depthwise, FilterRow, Maximum
from .tiling import Machine, SparseMatrix, depthwise_tile, unrolling

PIXELS_PER_VECTOR = 4  # of an 8-bit plane


class Band(NamedTuple):
    """Some rows of a node's output, with the ``Memory.band_offset`` of the node's source and of its result."""

    rows: range
    source_offset: int
    result_offset: int


StepMaker = Callable[[Band], Iterator[Step]]


def prepare_node(packer: Packer, node: Node, band_height: int) -> StepMaker:
    """Pack the node's constants, and return the maker of its steps. Tiles are sized for bands of ``band_height``."""
    match node:
        case Conv() if is_dense(node):
            return _prepare_dense(packer, node, band_height)
        case Conv():
            return _prepare_depthwise(packer, node)
        case MaxPool():
            return _prepare_max_pool(packer, node)
        case Mean():
            return _prepare_mean(packer, node)
        case Combine():
            return _prepare_combine(packer, node)
    assert isinstance(node, Resize)
    return _prepare_resize(packer, node)


def _prepare_dense(packer: Packer, node: Conv, band_height: int) -> StepMaker:
    integer = packer.quantisation.is_integer(node.source)
    weight, packed = packer.weight_and_epilogue(node)
    source_lanes = packer.layout.plane_lanes(packer.layout.graph.producers(node.source)[0])
    source_row_length = node.source.size[COLUMNS] * source_lanes
    source_row_step = source_row_length * node.window.stride[ROWS]
    pixel_step = source_lanes * node.window.stride[COLUMNS]

    # These are the offsets, by source channel and by tap, of all that the result's first pixel reads.
    tap_rows, tap_columns = np.indices(node.window.kernel).reshape(2, -1) * np.array(node.window.dilation)[:, None]
    tap_offsets = tap_rows * source_row_length + tap_columns * source_lanes
    source_offsets = packer.memory.channel_offsets(node.source)[:, None] + tap_offsets
    matrix = SparseMatrix(node, weight, source_offsets, packer.layout.slots(node.output), packer.processor, integer)

    # A 1x1 convolution takes its band as one long row, which leaves only one remainder of pixels.
    flat = node.window == Window()
    width = node.output.size[COLUMNS]
    row_pixels = width * band_height if flat else width
    allow_remainder = source_lanes == packer.lanes and packer.lanes >= REMAINDER_WORDS * matrix.word_width
    calls = []
    for tile in matrix.tiles(row_pixels, allow_remainder):
        word_count = len(tile.word_offsets)
        kernel = Convolve(
            planes=len(tile.planes),
            mr=tile.mr,
            pixel_step=pixel_step,
            integer=integer,
            epilogue=packed.epilogue,
            remainder_vectors=tile.remainder_vectors,
            unrolled=unrolling(word_count, matrix.machine),
        )
        assert word_count % kernel.unrolled == 0
        word_offsets = np.append(tile.word_offsets, tile.word_offsets[0])  # the kernel reads one word ahead
        scalars = dict(
            word_offsets=packer.constants.add(word_offsets, "i4"),
            word_count=word_count,
            weights=packer.add_weights(tile.weights, integer),
            source_row_step=source_row_step,
        )
        calls.append((kernel, tile.planes, scalars))

    def make_steps(band: Band) -> Iterator[Step]:
        start = band.source_offset + band.rows.start * source_row_step
        for kernel, planes, scalars in calls:
            region = packer.memory.region(node, band.result_offset, band.rows, planes, flat)
            yield Step(kernel, region, scalars | dict(start=start) | packed.scalars(band.rows.start, planes.start))

    return make_steps


def _source_scalars(packer: Packer, node: Node) -> dict[str, int]:
    """Store the offsets of the source's planes, and return the arguments that describe the source."""
    height, width = node.source.size
    return dict(source_planes=packer.add_plane_offsets(node.source), source_height=height, source_width=width)


def _stencil_scalars(window: Window, band: Band) -> dict[str, int]:
    """Return the arguments that tell a stencil where a band's source starts."""
    return dict(start=band.source_offset, top=band.rows.start * window.stride[ROWS] - window.padding[ROWS])


def _prepare_depthwise(packer: Packer, node: Conv) -> StepMaker:
    window = node.window
    integer = packer.quantisation.is_integer(node.source)
    word_width = packer.processor.word_width(integer)
    machine = Machine.of(packer.processor, integer)
    weight, packed = packer.weight_and_epilogue(node)
    scalars = _source_scalars(packer, node)

    weights_by_tap = weight.reshape(len(weight), -1).T
    filters = packer.by_plane(node.output, *weights_by_tap).reshape(-1, *window.kernel, packer.lanes)
    scalars["weights"] = packer.add_weights(FilterRow(window, word_width).packed(filters), integer)
    _, zero_points = packer.quantisation.scale_and_zero(node.source)
    scalars["zeros"] = packer.constants.add(packer.by_plane(node.output, zero_points))

    def make_steps(band: Band) -> Iterator[Step]:
        region = packer.memory.region(node, band.result_offset, band.rows)
        tile, by_weights = depthwise_tile(window, (region.height, region.width), word_width, machine)
        assert tile[ROWS] <= region.height and tile[COLUMNS] <= region.width
        kernel = Depthwise(window, integer, tile, by_weights, packed.epilogue)
        yield Step(kernel, region, scalars | _stencil_scalars(window, band) | packed.scalars(band.rows.start))

    return make_steps


def _prepare_max_pool(packer: Packer, node: MaxPool) -> StepMaker:
    kernel = Maximum(node.window, packer.quantisation.is_integer(node.source), tile=(1, _pixels_together(node)))
    scalars = _source_scalars(packer, node)

    def make_steps(band: Band) -> Iterator[Step]:
        region = packer.memory.region(node, band.result_offset, band.rows)
        yield Step(kernel, region, scalars | _stencil_scalars(node.window, band))

    return make_steps


def _prepare_mean(packer: Packer, node: Mean) -> StepMaker:
    scale, shift = packer.scale_and_shift(node.source)
    packed = packer.add_epilogue(node, scale / node.source.pixels, shift)
    kernel = ops.Total(packer.quantisation.is_integer(node.source), packed.epilogue)
    scalars = _source_scalars(packer, node)

    def make_steps(band: Band) -> Iterator[Step]:
        region = packer.memory.region(node, band.result_offset, band.rows)
        yield Step(kernel, region, scalars | packed.scalars(band.rows.start))

    return make_steps


def _prepare_combine(packer: Packer, node: Combine) -> StepMaker:
    packed = packer.add_epilogue(node, 1.0, 0.0)
    is_integer = packer.quantisation.is_integer
    kernel = ops.Pair(node.multiply, is_integer(node.source), is_integer(node.other), packed.epilogue)
    scales = packer.by_plane(node.output, *packer.scale_and_shift(node.source), *packer.scale_and_shift(node.other))
    other_step = packer.lanes if node.other.size == node.source.size else 0  # a single pixel is read again and again
    scalars = dict(
        source_planes=packer.add_plane_offsets(node.source),
        other_planes=packer.add_plane_offsets(node.other),
        other_step=other_step,
        scales=packer.constants.add(scales),
    )

    def make_steps(band: Band) -> Iterator[Step]:
        region = packer.memory.region(node, band.result_offset, band.rows, flat=True)
        first_pixel = band.rows.start * node.source.size[COLUMNS]
        starts = dict(start=first_pixel * packer.lanes, other_start=first_pixel * other_step)
        yield Step(kernel, region, scalars | starts | packed.scalars(band.rows.start))

    return make_steps


def _prepare_resize(packer: Packer, node: Resize) -> StepMaker:
    packed = packer.add_epilogue(node, *packer.scale_and_shift(node.source))
    kernel = ops.Interpolate(packer.quantisation.is_integer(node.source), _pixels_together(node), packed.epilogue)
    scalars = dict(
        source_planes=packer.add_plane_offsets(node.source),
        source_width=node.source.size[COLUMNS],
        columns=packer.add_taps(node, COLUMNS),
    )
    row_table = packer.add_taps(node, ROWS)

    def make_steps(band: Band) -> Iterator[Step]:
        region = packer.memory.region(node, band.result_offset, band.rows)
        first_entry = row_table + ops.TAP_ENTRY_LENGTH * band.rows.start
        yield Step(kernel, region, scalars | dict(rows=first_entry) | packed.scalars(band.rows.start))

    return make_steps


def _pixels_together(node: Node) -> int:
    """Return how many pixels of a row to compute at once: a vector's worth, if the row is that long."""
    return PIXELS_PER_VECTOR if node.output.size[COLUMNS] >= PIXELS_PER_VECTOR else 1
