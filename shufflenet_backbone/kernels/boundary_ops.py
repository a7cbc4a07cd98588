"""The kernels between the caller's tensors and planes."""

from dataclasses import dataclass

import numpy as np

from ..graph.quantising import LEVELS
from .instructions import narrowed, widened
from .ir import FLOAT, Pointer, Type, Value, Variable
from .operands import Kernel, Operands
from .ops import Taps
from .vectors import joined, transposed

SOURCE_ROWS = 9  # that one call of Labels may read


def _stored(io: Operands, values: Value, integer: bool) -> Value:
    """FP32 values as a map holds them. Lanes past a vector's worth must fill whole words."""
    if not integer:
        return values
    count, lanes = values.type.lanes, io.lanes
    vectors = [values.take(np.arange(start, start + lanes) % count).min(LEVELS) for start in range(0, count, lanes)]
    width = io.processor.word_width(True)
    return joined([narrowed(io.processor, vectors[at : at + width]) for at in range(0, len(vectors), width)]).take(
        range(count)
    )


@dataclass(frozen=True)
class Ingest(Kernel):
    """Normalise the caller's image into planes of ``width`` channels. Its table holds scales, and then shifts."""

    width: int
    pixel_step: int  # 1, or the channel count in channels_last
    channels: int
    pixels: int  # at a time
    source_integer: bool
    integer: bool

    SCALARS = ("start", "channel_step", "source_row_step", "scales")

    def define(self, io: Operands) -> None:
        planes = -(-self.channels // self.width)
        table = [(io.reals + io.scales + row * self.width).load(self.width) for row in range(2 * planes)]
        image = Pointer(io.code.parameters["source"], "i8" if self.source_integer else FLOAT) + io.start
        with io.code.loop(io.height) as y:
            source, channel_step = image + y * io.source_row_step, io.channel_step
            rows = [io.result_at(self.integer, plane, y) for plane in range(planes)]
            with io.code.tiles(io.width, self.pixels) as x:
                block, places = self._block(source + x * self.pixel_step, channel_step)
                for plane, row in enumerate(rows):
                    channels = np.minimum(plane * self.width + np.arange(self.width), self.channels - 1)
                    values = block.take(places[:, channels].ravel())
                    values = values.cast("zext", "i32").cast("sitofp", FLOAT) if self.source_integer else values
                    scale, shift = (table[at].repeated(self.pixels) for at in (plane, planes + plane))
                    (row + x * self.width).store(_stored(io, values.times_plus(scale, shift), self.integer))

    def _block(self, first: Pointer, channel_step: Value) -> tuple[Value, np.ndarray]:
        """All the channels of some pixels; and their lanes in it, by pixel and channel."""
        places = np.arange(self.pixels * self.channels)
        if self.pixel_step > 1:
            return first.load(len(places)), places.reshape(self.pixels, -1)
        planar = [(first + channel_step * channel).load(self.pixels) for channel in range(self.channels)]
        return joined(planar), places.reshape(-1, self.pixels).T


@dataclass(frozen=True)
class Fill(Kernel):
    """Write the stored value that means zero, for padding."""

    width: int
    integer: bool

    SCALARS = ("zeros",)

    def define(self, io: Operands) -> None:
        with io.code.loop(io.planes) as plane:
            zero = _stored(io, (io.reals + io.zeros + plane * self.width).load(self.width), self.integer)
            with io.code.loop(io.height) as y:
                row = io.result_at(self.integer, plane, y)
                with io.code.loop(io.width) as x:
                    (row + x * self.width).store(zero)


@dataclass(frozen=True)
class Gather(Kernel):
    """Copy channels to the caller's tensor a value at a time. There, each channel is a plane of one row."""

    integer: bool

    SCALARS = ("channels", "scales")

    def define(self, io: Operands) -> None:
        with io.code.loop(io.planes) as channel:
            source, result = io.source_plane(self.integer, io.channels + channel), io.result_at(False, channel)
            scale, offset = ((io.reals + io.scales + channel * 2 + row).load() for row in (0, 1))
            with io.code.loop(io.width) as x:
                value = (source + x * io.lanes).load()
                value = widened(io.processor, value).cast("sitofp", FLOAT) if self.integer else value
                (result + x).store(value.times_plus(scale, offset))


@dataclass(frozen=True)
class Transpose(Kernel):
    """``Gather`` for a vector of pixels or more: it turns square blocks of each plane in registers.

    ``channels`` lists, for each lane of each source plane, the caller's channel or -1.
    """

    integer: bool

    SCALARS = ("source_planes", "start", "channels", "scales")

    def define(self, io: Operands) -> None:
        code, side = io.code, io.lanes
        with code.loop(io.planes) as plane:
            source, channels = io.source_plane(self.integer, io.source_planes + plane) + io.start, io.channels
            table, plane_step = io.by_channel(io.scales, plane, 2), io.plane_step
            with code.tiles(io.width, side) as x:
                square = io.read(source + x * side, side)
                square = [pixel.times_plus(*table) for pixel in square] if self.integer else square
                for lane, pixels in enumerate(transposed(square)):
                    channel = (io.offsets + channels + plane * side + lane).index()
                    with code.when(channel.like(-1) < channel):
                        (io.memory("result", False) + channel * plane_step + x).store(pixels)


@dataclass(frozen=True)
class Labels(Kernel):
    """Bilinear upsampling and argmax. Logits exist for one strip of columns at a time.

    ``slots`` gives each class's place when the source's planes are laid end to end.
    """

    planes: int  # of the source
    pixels: int  # across a strip: a vector's worth, or 1
    integer: bool

    SCALARS = ("source_planes", "source_width", "scales", "slots", "classes", "columns", "rows", "top", "row_count")

    def define(self, io: Operands) -> None:
        code, lanes = io.code, io.lanes
        row_size = self.planes * lanes * lanes
        strip = code.stack(FLOAT, SOURCE_ROWS * row_size)  # source rows x slots x columns
        with code.tiles(io.width, self.pixels) as x:
            with code.loop(io.row_count) as row, code.loop(self.planes) as plane:
                source = (
                    io.source_plane(self.integer, io.source_planes + plane) + (io.top + row) * io.source_width * lanes
                )
                table = io.by_channel(io.scales, plane, 2)
                across = (Taps(io, io.columns, x + column % self.pixels) for column in range(lanes))
                square = [taps.blend(lambda at: io.read(source + at * lanes)[0]).times_plus(*table) for taps in across]
                io.write(strip + row * row_size + plane * (lanes * lanes), transposed(square))
            with code.loop(io.height) as y:
                labels = self._best(io, strip + io.top * -row_size, row_size, Taps(io, io.rows, y))
                result = Pointer(code.parameters["result"], "i8") + y * io.row_step + x
                result.store(labels.cast("trunc", "i8").take(range(self.pixels)))

    def _best(self, io: Operands, strip: Pointer, row_size: int, down: Taps) -> Value:
        lanes, slots, classes = io.lanes, io.offsets + io.slots, io.classes
        highest = Variable(io.code.constant(Type(FLOAT, lanes), -np.inf))
        best, label = (Variable(io.code.constant(Type("i32", lanes), 0)) for _ in range(2))
        with io.code.loop(classes) as number:
            logits = strip + (slots + number).index() * lanes
            logit = down.blend(lambda row: (logits + row * row_size).load(lanes))
            best.set((highest.get() < logit).choose(label.get(), best.get()))
            highest.set(highest.get().max(logit))
            label.set(label.get() + 1)
        return best.get()
