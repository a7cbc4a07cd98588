"""What every kernel has in common: its arguments, and how it finishes a value."""

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import halide as hl

from ..graph.quantising import LEVELS
from .processor import Processor

SCALAR_COUNT = 12
Expr: TypeAlias = hl.Expr  # Python's numbers and Halide's variables convert to it

# Every result is indexed so. ``lane`` is the channel within a plane.
lane, x, y, plane = (hl.Var(name) for name in ("lane", "x", "y", "plane"))


class FlatBuffer:
    """Flat memory, indexed by offsets that lowering has worked out and vouches for."""

    def __init__(self, kind: hl.Type, name: str) -> None:
        self.buffer = hl.ImageParam(kind, 1, name)
        self.buffer.dim(0).set_min(0)

    def __getitem__(self, index: Expr) -> Expr:
        return self.buffer[hl.unsafe_promise_clamped(index, 0, self.buffer.dim(0).max())]


class Operands:
    """The one signature of all kernels: two blocks of memory, each seen as several types, and some integers."""

    def __init__(self, processor: Processor, scalar_names: tuple[str, ...]) -> None:
        self.processor, self.lanes = processor, processor.lanes
        self._maps = {False: FlatBuffer(hl.Float(32), "real_maps"), True: FlatBuffer(hl.UInt(8), "byte_maps")}
        self.reals, self.offsets = FlatBuffer(hl.Float(32), "reals"), FlatBuffer(hl.Int(32), "offsets")
        self.bytes = FlatBuffer(hl.Int(8), "bytes")
        scalars = [hl.Param(hl.Int(32), f"scalar{index}") for index in range(SCALAR_COUNT)]
        self.arguments = [t.buffer for t in (*self._maps.values(), self.reals, self.offsets, self.bytes)] + scalars
        self._scalars = dict(zip(scalar_names, scalars, strict=False))

    def __getattr__(self, name: str) -> Expr:
        return hl.Expr(self._scalars[name])

    def map(self, integer: bool, index: Expr) -> Expr:
        """The element at ``index`` of the source block, read as a byte if ``integer``, or else as FP32."""
        return self._maps[integer][index]

    def pixel(self, integer: bool, planes: Expr, start: Expr, pixel: Expr) -> Expr:
        """A pixel of the map whose planes' offsets are listed at ``planes``."""
        return self.map(integer, self.offsets[planes + plane] + start + pixel * self.lanes + lane)

    def by_channel(self, start: Expr, rows: int, row: Expr, table: FlatBuffer | None = None) -> Expr:
        """From a table, of reals by default, with ``rows`` vectors for each plane."""
        return (table or self.reals)[start + (plane * rows + row) * self.lanes + lane]


class Kernel:
    """A frozen dataclass of all that is fixed at compile time. Sizes and offsets are arguments."""

    SCALARS: ClassVar[tuple[str, ...]]

    def define(self, io: Operands) -> hl.Func:
        """The scheduled ``Func`` of (lane, x, y, plane)."""
        raise NotImplementedError


_FUNCTIONS = {
    "sigmoid": lambda value, slope: 1 / (1 + hl.exp(hl.min(-value, 80))),
    "silu": lambda value, slope: value / (1 + hl.exp(hl.min(-value, 80))),
    "hardsigmoid": lambda value, slope: hl.clamp(value + 3, 0, 6) / 6,
    "hardswish": lambda value, slope: value * hl.clamp(value + 3, 0, 6) / 6,
    "leaky_relu": lambda value, slope: hl.select(value > 0, value, value * slope),
}


@dataclass(frozen=True)
class Epilogue:
    """Scale, bias, residual, activation and rounding, on a value that is still in a register."""

    integer: bool  # the result is 8-bit
    scaled: bool = False
    residual: bool | None = None  # whether it is 8-bit, if there is one
    function: str | None = None

    SCALARS: ClassVar = ("epilogue", "residual_planes", "residual_start")

    @property
    def rows(self) -> list[str]:
        """The vectors that its table holds for each plane."""
        wanted = dict(
            scale=self.scaled,
            bias=True,
            residual_scale=self.residual is not None and (self.residual or self.integer),
            slope=self.function == "leaky_relu",
            result_scale=self.function and self.integer,
            result_zero=self.function and self.integer,
            low=not self.integer,
            high=not self.integer,
        )
        return [name for name, present in wanted.items() if present]

    def __call__(self, io: Operands, value: Expr, pixel: Expr) -> Expr:
        table = {name: io.by_channel(io.epilogue, len(self.rows), row) for row, name in enumerate(self.rows)}
        value = hl.f32(value) * table.get("scale", 1) + table["bias"]
        if self.residual is not None:
            residual = io.pixel(self.residual, io.residual_planes, io.residual_start, pixel)
            value += as_real(residual) * table.get("residual_scale", 1)
        if self.function:
            value = _FUNCTIONS[self.function](value, table.get("slope"))
            value = value * table.get("result_scale", 1) + table.get("result_zero", 0)
        return as_byte(value) if self.integer else hl.clamp(value, table["low"], table["high"])


def as_real(stored: Expr) -> Expr:
    """The stored number as a float, with no scale or zero point applied."""
    return stored if stored.type().is_float() else hl.f32(hl.i32(stored))


def as_byte(value: Expr) -> Expr:
    """Saturate and truncate. The half that makes this rounding is in the bias."""
    return hl.u8(hl.i32(hl.clamp(value, 0, LEVELS)))
