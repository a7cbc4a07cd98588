"""The steps that read the caller's image and write the caller's results."""

from collections.abc import Iterator

import numpy as np
import torch

from ..graph.graph import COLUMNS, ROWS, Argmax, Input, Output, View
from . import boundary_ops
from .chains import split_evenly
from .layout import COLOURS
from .ops import TAP_ENTRY_LENGTH
from .packing import ROUNDING_BIAS, Packer
from .program import FLOAT_BYTES, INPUT, Phase, Region, Step
from .steps import Band, StepMaker

# Threads share out an output by its pixels if each gets this many, and otherwise by its planes. With fewer pixels,
# they would fight over the cache line where their parts of each channel meet.
MIN_PIXELS_PER_THREAD = 256


def _pixels_together(packer: Packer, width: int) -> int:
    """Return how many pixels to copy at once. The caller's memory has no margin, so a short row goes one by one."""
    return packer.lanes if width >= packer.lanes else 1


def prepare_input(packer: Packer, node: Input, channels_last: bool) -> StepMaker:
    """Return the maker of the steps that normalise the caller's image into planes, and fill the padding around it."""
    height, width = node.source.size
    pad_rows, pad_columns = node.padding
    padded_width = node.output.size[COLUMNS]
    channels = len(node.scale)
    plane_lanes = packer.layout.plane_lanes(node)
    integer = packer.quantisation.is_integer(node.output)
    pixel_step = channels if channels_last else 1

    pixels = _pixels_together(packer, width) if max(plane_lanes, channels) <= COLOURS else 1
    ingest = boundary_ops.Ingest(plane_lanes, pixel_step, channels, pixels, node.dtype == torch.uint8, integer)
    fill = boundary_ops.Fill(plane_lanes, integer)

    # The table has a row each for the scales, the shifts and the zero points. Lanes with no channel get zero.
    scale, zero = packer.quantisation.scale_and_zero(node.output)
    if integer:
        zero = zero + ROUNDING_BIAS
    table = np.zeros((3, len(packer.layout.planes[node]) * plane_lanes))
    table[:, :channels] = [node.scale / scale, node.shift / scale + zero, zero]
    source_row_step = width * pixel_step
    ingest_scalars = dict(
        channel_step=height * width, source_row_step=source_row_step, scales=packer.constants.add(table[:2])
    )
    fill_scalars = dict(zeros=packer.constants.add(table[2]))

    def make_steps(band: Band) -> Iterator[Step]:
        def region(rows: range, left: int, columns: int) -> Region:
            whole_rows = packer.memory.region(node, band.result_offset + left * plane_lanes, rows)
            return whole_rows._replace(width=columns)

        top = _clamp(pad_rows, band.rows)
        bottom = _clamp(pad_rows + height, band.rows)
        image_rows = range(top, bottom)
        if image_rows:
            start = (top - pad_rows) * source_row_step
            yield Step(ingest, region(image_rows, pad_columns, width), dict(ingest_scalars, start=start), INPUT)
        borders = [
            (range(band.rows.start, top), 0, padded_width),  # above the image
            (image_rows, 0, pad_columns),  # to its left
            (image_rows, pad_columns + width, pad_columns),  # to its right
            (range(bottom, band.rows.stop), 0, padded_width),  # below it
        ]
        for rows, left, columns in borders:
            if rows and columns:
                yield Step(fill, region(rows, left, columns), fill_scalars)

    return make_steps


def _clamp(edge: int, rows: range) -> int:
    return min(max(edge, rows.start), rows.stop)


def output_phase(packer: Packer, output: Output, block: int, threads: int) -> Phase:
    """Return each thread's steps to copy ``output`` from its planes to the caller's FP32 tensor, in ``block``."""
    view = output.view
    slots = packer.layout.slots(view)
    region = Region(0, width=view.pixels, height=1, planes=len(slots), row_step=0, plane_step=view.pixels, block=block)
    repeats_a_channel = len(np.unique(slots)) < len(slots)
    if view.pixels < packer.lanes or repeats_a_channel:
        return _gather_phase(packer, view, region)
    return _transpose_phase(packer, view, region, threads)


def _gather_phase(packer: Packer, view: View, region: Region) -> Phase:
    kernel = boundary_ops.Gather(packer.quantisation.is_integer(view))
    scalars = dict(
        channel_offsets=packer.constants.add(packer.memory.channel_offsets(view), "i4"),
        scales=packer.constants.add(np.stack(packer.scale_and_shift(view), 1)),
    )
    return [[Step(kernel, region, scalars)]]


def _transpose_phase(packer: Packer, view: View, region: Region, threads: int) -> Phase:
    kernel = boundary_ops.Transpose(packer.quantisation.is_integer(view))
    lanes = packer.lanes
    plane_offsets = packer.memory.plane_offsets(view)
    channel_of_slot = np.full(len(plane_offsets) * lanes, boundary_ops.NO_CHANNEL)
    channel_of_slot[packer.layout.slots(view)] = np.arange(len(view.channels))
    plane_table = packer.constants.add(plane_offsets, "i4")
    channel_table = packer.constants.add(channel_of_slot, "i4")
    scale_table = packer.constants.add(packer.by_plane(view, *packer.scale_and_shift(view)))

    def step(pixels: range, planes: range) -> Step:
        assert len(pixels) >= lanes
        part = region._replace(offset=FLOAT_BYTES * pixels.start, width=len(pixels), planes=len(planes))
        scalars = dict(
            source_planes=plane_table + planes.start,
            start=pixels.start * lanes,
            channels=channel_table + planes.start * lanes,
            scales=scale_table + 2 * planes.start * lanes,
        )
        return Step(kernel, part, scalars)

    all_pixels = range(view.pixels)
    all_planes = range(len(plane_offsets))
    if view.pixels >= threads * MIN_PIXELS_PER_THREAD:
        return [[step(pixels, all_planes)] for pixels in split_evenly(all_pixels, threads)]
    return [[step(all_pixels, planes)] if planes else [] for planes in split_evenly(all_planes, threads)]


def labels_phase(packer: Packer, node: Argmax, block: int, threads: int) -> Phase:
    """Return each thread's steps to upsample its rows of the logits, and write their argmax to ``block``."""
    source = node.source
    height, width = node.output.size
    upper_rows, lower_rows, _ = node.taps(ROWS)  # the source rows that each row of the result lies between
    row_table = packer.add_taps(node, ROWS)
    scalars = dict(
        source_planes=packer.add_plane_offsets(source),
        source_width=source.size[COLUMNS],
        scales=packer.constants.add(packer.by_plane(source, *packer.scale_and_shift(source))),
        slots=packer.constants.add(packer.layout.slots(source), "i4"),
        classes=len(source.channels),
        columns=packer.add_taps(node, COLUMNS),
    )
    planes = len(packer.memory.plane_offsets(source))
    kernel = boundary_ops.Labels(planes, _pixels_together(packer, width), packer.quantisation.is_integer(source))

    def steps(rows: range) -> Iterator[Step]:
        # Each step takes as many rows as it can compute from SOURCE_ROWS rows of the source.
        top = rows.start
        while top < rows.stop:
            source_top = int(upper_rows[top])
            first_out_of_reach = int(np.searchsorted(lower_rows, source_top + boundary_ops.SOURCE_ROWS))
            bottom = min(first_out_of_reach, rows.stop)
            row_count = int(lower_rows[bottom - 1]) + 1 - source_top
            assert row_count <= boundary_ops.SOURCE_ROWS
            region = Region(top * width, width, bottom - top, planes=1, row_step=width, plane_step=0, block=block)
            first_entry = row_table + TAP_ENTRY_LENGTH * top
            yield Step(kernel, region, dict(scalars, rows=first_entry, top=source_top, row_count=row_count))
            top = bottom

    return [list(steps(rows)) for rows in split_evenly(range(height), threads)]
