"""The steps that read the caller's image and write the caller's results."""

from collections.abc import Iterator

import numpy as np
import torch

from ..graph.graph import Argmax, Input, Output
from . import boundary_ops
from .chains import split_evenly
from .layout import COLOURS
from .program import INPUT, Region, Step
from .steps import Band, Emitter, StepMaker

# A thread copies out its own pixels if it has this many. With fewer, threads would fight over the cache line
# where their parts of each channel meet.
PIXELS_WORTH_KEEPING = 256


def _vector_pixels(maker: StepMaker, available: int) -> int:
    """The caller's memory has no slack, so a row shorter than a vector goes a pixel at a time."""
    return maker.lanes if available >= maker.lanes else 1


def ingest(maker: StepMaker, node: Input, channels_last: bool) -> Emitter:
    """The emitter that normalises rows of the caller's image into planes, and fills the padding around them."""
    (height, width), (pad_rows, pad_columns), channels = node.source.size, node.padding, len(node.scale)
    lanes, integer = maker.layout.width(node), maker.quantisation.is_integer(node.output)
    scale, zero = maker.quantisation.of(node.output)
    table = np.zeros((len(maker.layout.planes[node]) * lanes, 3))
    zero = zero + (0.5 if integer else 0.0)  # so that truncating to a byte rounds
    table[:channels] = np.stack([node.scale / scale, node.shift / scale + zero, zero], 1)
    pixel_step = channels if channels_last else 1
    scalars = dict(
        channel_step=height * width, source_row_step=width * pixel_step, scales=maker.constants.add(table[:, :2].T)
    )
    zeros = dict(zeros=maker.constants.add(table[:, 2]))
    pixels = _vector_pixels(maker, width) if max(lanes, channels) <= COLOURS else 1
    copy = boundary_ops.Ingest(lanes, pixel_step, channels, pixels, node.dtype == torch.uint8, integer)
    fill = boundary_ops.Fill(lanes, integer)

    def emit(band: Band) -> Iterator[Step]:
        def part(rows: range, left: int, columns: int) -> Region:
            whole = maker.memory.region(node, band.result_shift + left * lanes, rows)
            return whole._replace(width=columns)

        top, bottom = (min(max(edge, band.rows.start), band.rows.stop) for edge in (pad_rows, pad_rows + height))
        inside, full_width = range(top, bottom), node.output.size[1]
        if inside:
            start = (top - pad_rows) * width * pixel_step
            yield Step(copy, part(inside, pad_columns, width), dict(scalars, start=start), INPUT)
        for rows, left, columns in (
            (range(band.rows.start, top), 0, full_width),
            (inside, 0, pad_columns),
            (inside, pad_columns + width, pad_columns),
            (range(bottom, band.rows.stop), 0, full_width),
        ):
            if rows and columns:
                yield Step(fill, part(rows, left, columns), zeros)

    return emit


def emit_output(maker: StepMaker, output: Output, block: int, threads: int) -> list[list[Step]]:
    """Each thread's steps to copy ``output`` from planes to the caller's FP32 tensor, which is ``block``."""
    view, slots, lanes = output.view, maker.layout.slots(output.view), maker.lanes
    pixels, integer = view.size[0] * view.size[1], maker.quantisation.is_integer(view)
    region = Region(0, pixels, 1, len(slots), 0, pixels, block)
    if pixels < lanes or len(np.unique(slots)) < len(slots):
        tables = dict(
            channels=maker.constants.add(maker.memory.channel_offsets(view), "i4"),
            scales=maker.constants.add(np.stack(maker.real_from_stored(view), 1)),
        )
        return [[Step(boundary_ops.Gather(integer), region, tables)]]

    offsets = maker.memory.plane_offsets(view)
    channels = np.full(len(offsets) * lanes, -1)
    channels[slots] = np.arange(len(slots))
    plane_list, channel_list = maker.constants.add(offsets, "i4"), maker.constants.add(channels, "i4")
    scales = maker.constants.add(maker.by_plane(view, *maker.real_from_stored(view)))

    def step(run: range, planes: range) -> Step:
        tables = dict(source_planes=plane_list + planes.start, channels=channel_list + planes.start * lanes)
        tables.update(scales=scales + 2 * planes.start * lanes, start=run.start * lanes)
        part = region._replace(offset=4 * run.start, width=len(run), planes=len(planes))
        return Step(boundary_ops.Transpose(integer), part, tables)

    if pixels < threads * PIXELS_WORTH_KEEPING:
        return [[step(range(pixels), share)] if share else [] for share in split_evenly(range(len(offsets)), threads)]
    return [[step(share, range(len(offsets)))] for share in split_evenly(range(pixels), threads)]


def emit_labels(maker: StepMaker, node: Argmax, block: int, threads: int) -> list[list[Step]]:
    """Each thread's steps to upsample its rows of the logits and write their argmax to ``block``."""
    (height, width), (first, second, _) = node.output.size, node.taps(0)
    source, row_table = node.source, maker.taps(node, 0)
    scalars = dict(
        source_planes=maker.planes(source),
        source_width=source.size[1],
        scales=maker.constants.add(maker.by_plane(source, *maker.real_from_stored(source))),
        slots=maker.constants.add(maker.layout.slots(source), "i4"),
        classes=len(source.channels),
        columns=maker.taps(node, 1),
    )
    planes, integer = len(maker.memory.plane_offsets(source)), maker.quantisation.is_integer(source)
    kernel = boundary_ops.Labels(planes, _vector_pixels(maker, width), integer)

    def steps(rows: range) -> Iterator[Step]:
        top = rows.start
        while top < rows.stop:
            bottom = min(int(np.searchsorted(second, first[top] + boundary_ops.SOURCE_ROWS)), rows.stop)
            region = Region(top * width, width, bottom - top, 1, width, 0, block)
            reach = dict(top=int(first[top]), row_count=int(second[bottom - 1] + 1 - first[top]))
            yield Step(kernel, region, dict(scalars, rows=row_table + 3 * top, **reach))
            top = bottom

    return [list(steps(share)) for share in split_evenly(range(height), threads)]
