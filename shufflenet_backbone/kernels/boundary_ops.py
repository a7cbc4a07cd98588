"""The kernels that copy between the caller's tensors and planes."""

import math
from dataclasses import dataclass

import numpy as np

from ..graph.quantising import LEVELS
from .instructions import narrow, widen
from .ir import FLOAT, Pointer, Type, Value, Variable
from .operands import Kernel, Operands
from .ops import Taps
from .vectors import concatenate, transpose

SOURCE_ROWS = 9  # the most that one call of Labels may read
NO_CHANNEL = -1  # marks a lane that Transpose is not to copy


def _as_stored(io: Operands, values: Value, integer: bool) -> Value:
    """Return a vector of FP32 values, of any length, as a map stores them."""
    if not integer:
        return values
    count = values.type.lanes
    vectors = []
    for start in range(0, count, io.lanes):
        lanes = np.arange(start, start + io.lanes) % count  # a last, short vector is filled with repeats
        vectors.append(values.shuffle(lanes).min(LEVELS))
    word_width = io.processor.word_width(integer=True)
    assert len(vectors) <= word_width or len(vectors) % word_width == 0  # concatenating needs equal lengths
    stored = [narrow(io.processor, vectors[start : start + word_width]) for start in range(0, len(vectors), word_width)]
    return concatenate(stored).shuffle(range(count))


@dataclass(frozen=True)
class Ingest(Kernel):
    """A copy of the caller's image into planes, which normalises it on the way.

    Its table ``scales`` holds every plane's scales, and then every plane's shifts. The region that it writes must be
    at least ``pixels`` wide.
    """

    plane_lanes: int  # the channels in each plane of the result
    pixel_step: int  # 1, or the number of channels if the image is channels_last
    channels: int
    pixels: int  # that are copied together
    source_is_integer: bool
    result_is_integer: bool

    SCALARS = ("start", "channel_step", "source_row_step", "scales")

    def define(self, io: Operands) -> None:
        assert 1 <= self.plane_lanes <= io.lanes
        assert self.pixel_step in (1, self.channels)
        assert self.pixels in (1, io.lanes)

        planes = math.ceil(self.channels / self.plane_lanes)
        table = []
        for index in range(2 * planes):
            entry = io.float_constants + io.argument("scales") + index * self.plane_lanes
            table.append(entry.load(self.plane_lanes))
        scales = table[:planes]
        shifts = table[planes:]

        image = Pointer(io.code.parameters["source"], "i8" if self.source_is_integer else FLOAT) + io.argument("start")
        with io.code.loop(io.argument("height")) as y:
            source_row = image + y * io.argument("source_row_step")
            channel_step = io.argument("channel_step")
            result_rows = [io.result_row(self.result_is_integer, plane, y) for plane in range(planes)]
            with io.code.tiles(io.argument("width"), self.pixels) as x:
                loaded, lane_of = self._load_pixels(source_row + x * self.pixel_step, channel_step)
                for plane, result_row in enumerate(result_rows):
                    # Lanes past the last channel repeat it. Their scale is 0.
                    channels = np.minimum(plane * self.plane_lanes + np.arange(self.plane_lanes), self.channels - 1)
                    values = loaded.shuffle(lane_of[:, channels].ravel())
                    if self.source_is_integer:
                        values = values.cast("zext", "i32").cast("sitofp", FLOAT)
                    scale = scales[plane].repeated(self.pixels)
                    shift = shifts[plane].repeated(self.pixels)
                    result = result_row + x * self.plane_lanes
                    result.store(_as_stored(io, values.fma(scale, shift), self.result_is_integer))

    def _load_pixels(self, first: Pointer, channel_step: Value) -> tuple[Value, np.ndarray]:
        """Return a vector with every channel of ``pixels`` pixels, and a table of its lanes by pixel and channel."""
        lanes = np.arange(self.pixels * self.channels)
        if self.pixel_step > 1:
            return first.load(len(lanes)), lanes.reshape(self.pixels, self.channels)
        channels = [(first + channel_step * channel).load(self.pixels) for channel in range(self.channels)]
        return concatenate(channels), lanes.reshape(self.channels, self.pixels).T


@dataclass(frozen=True)
class Fill(Kernel):
    """The padding around the input. It fills its region with the stored value that means zero."""

    plane_lanes: int  # the channels in each plane of the result
    integer: bool  # the result is 8-bit

    SCALARS = ("zeros",)

    def define(self, io: Operands) -> None:
        assert 1 <= self.plane_lanes <= io.lanes

        with io.code.loop(io.argument("planes")) as plane:
            zero_points = (io.float_constants + io.argument("zeros") + plane * self.plane_lanes).load(self.plane_lanes)
            zero = _as_stored(io, zero_points, self.integer)
            with io.code.loop(io.argument("height")) as y:
                row = io.result_row(self.integer, plane, y)
                with io.code.loop(io.argument("width")) as x:
                    (row + x * self.plane_lanes).store(zero)


@dataclass(frozen=True)
class Gather(Kernel):
    """A copy to the caller's FP32 tensor, one value at a time. Its region counts each channel as a plane of one row.

    Its table ``channel_offsets`` locates each channel, and its table ``scales`` holds each one's scale and shift.
    """

    integer: bool  # the source is 8-bit

    SCALARS = ("channel_offsets", "scales")

    def define(self, io: Operands) -> None:
        # There is nothing to assert: this is the kernel for whatever Transpose cannot take.
        with io.code.loop(io.argument("planes")) as channel:
            source = io.source_plane(self.integer, "channel_offsets", channel)
            result = io.result_row(integer=False, plane=channel)
            scale = (io.float_constants + io.argument("scales") + channel * 2 + 0).load()
            shift = (io.float_constants + io.argument("scales") + channel * 2 + 1).load()
            with io.code.loop(io.argument("width")) as x:
                value = (source + x * io.lanes).load()
                if self.integer:
                    value = widen(io.processor, value).cast("sitofp", FLOAT)
                (result + x).store(value.fma(scale, shift))


@dataclass(frozen=True)
class Transpose(Kernel):
    """A quicker copy to the caller's FP32 tensor, which transposes squares of pixels by channels in registers.

    Its table ``channels`` gives the caller's channel, or ``NO_CHANNEL``, for each lane of each source plane. The region
    that it writes must have at least as many pixels as a vector has lanes.
    """

    integer: bool  # the source is 8-bit

    SCALARS = ("source_planes", "start", "channels", "scales")

    def define(self, io: Operands) -> None:
        assert io.lanes.bit_count() == 1  # transposing needs a power of two

        code = io.code
        with code.loop(io.argument("planes")) as plane:
            source = io.source_plane(self.integer, "source_planes", plane) + io.argument("start")
            channel_table = io.argument("channels")
            scale, shift = io.plane_constants("scales", plane, 2)
            channel_step = io.argument("plane_step")
            with code.tiles(io.argument("width"), io.lanes) as x:
                square = io.read(source + x * io.lanes, io.lanes)
                if self.integer:
                    square = [pixel.fma(scale, shift) for pixel in square]
                for lane, pixels in enumerate(transpose(square)):
                    channel = (io.int_constants + channel_table + plane * io.lanes + lane).load_index()
                    with code.when(channel.constant(NO_CHANNEL) < channel):
                        result = io.memory("result", integer=False) + channel * channel_step + x
                        result.store(pixels)


@dataclass(frozen=True)
class Labels(Kernel):
    """Bilinear upsampling and argmax in one. The upsampled logits exist for only one strip of columns at a time.

    Its table ``slots`` gives each class's slot in the source. The region that it writes must be at least ``pixels``
    wide, and must read at most ``SOURCE_ROWS`` rows.
    """

    planes: int  # of the source
    pixels: int  # across a strip
    integer: bool  # the source is 8-bit

    SCALARS = ("source_planes", "source_width", "scales", "slots", "classes", "columns", "rows", "top", "row_count")

    def define(self, io: Operands) -> None:
        assert self.planes >= 1
        assert self.pixels in (1, io.lanes)
        assert io.lanes.bit_count() == 1  # transposing needs a power of two

        code = io.code
        square_size = io.lanes * io.lanes
        row_size = self.planes * square_size
        strip = code.alloca(FLOAT, SOURCE_ROWS * row_size)  # source rows x slots x columns
        with code.tiles(io.argument("width"), self.pixels) as x:
            with code.loop(io.argument("row_count")) as row, code.loop(self.planes) as plane:
                square = self._resize_row(io, plane, row, x)
                io.write(strip + row * row_size + plane * square_size, transpose(square))
            with code.loop(io.argument("height")) as y:
                # The strip starts at source row ``top``, while the table counts rows from the top of the map.
                row_zero = strip + io.argument("top") * -row_size
                labels = self._argmax(io, row_zero, row_size, Taps(io, io.argument("rows"), y))
                result = Pointer(code.parameters["result"], "i8") + y * io.argument("row_step") + x
                result.store(labels.cast("trunc", "i8").shuffle(range(self.pixels)))

    def _resize_row(self, io: Operands, plane: Value, row: Value, x: Value) -> list[Value]:
        """Return one plane's logits for each column of the strip at ``x``, blended along one source row."""
        source = io.source_plane(self.integer, "source_planes", plane)
        source_row = source + (io.argument("top") + row) * io.argument("source_width") * io.lanes
        scale, shift = io.plane_constants("scales", plane, 2)
        pixels = []
        for pixel in range(io.lanes):
            columns = Taps(io, io.argument("columns"), x + pixel % self.pixels)
            blended = columns.blend(lambda column: io.read_pixel(source_row + column * io.lanes))
            pixels.append(blended.fma(scale, shift))
        return pixels

    def _argmax(self, io: Operands, row_zero: Pointer, row_size: int, rows: Taps) -> Value:
        """Blend two rows of the strip, and return the class with the highest logit in each column."""
        slots = io.int_constants + io.argument("slots")
        classes = io.argument("classes")
        zero = io.code.constant(Type("i32", io.lanes), 0)
        best_logit = Variable(io.code.constant(Type(FLOAT, io.lanes), -np.inf))
        best_label = Variable(zero)
        label = Variable(zero)
        with io.code.loop(classes) as index:
            logits = row_zero + (slots + index).load_index() * io.lanes
            logit = rows.blend(lambda row: (logits + row * row_size).load(io.lanes))
            is_better = best_logit.get() < logit
            best_label.set(is_better.select(label.get(), best_label.get()))
            best_logit.set(best_logit.get().max(logit))
            label.set(label.get() + 1)
        return best_label.get()
