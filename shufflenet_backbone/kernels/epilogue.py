"""How a kernel finishes its values while they are still in registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from .ir import FLOAT, Pointer, Value
from .operands import Operands
from .vectors import exp, runs


def _hard_gate(value: Value) -> Value:
    return value.times_plus(1 / 6, 0.5).max(0).min(1)


CURVES: dict[str, Callable[[Value], Value]] = {  # unlike the rectifiers, these do not commute with the result's scale
    "sigmoid": lambda value: value.like(1) / (exp(value * -1) + 1),
    "silu": lambda value: value / (exp(value * -1) + 1),
    "hardsigmoid": _hard_gate,
    "hardswish": lambda value: value * _hard_gate(value),
}


@dataclass(frozen=True)
class Epilogue:
    """Scale, bias, residual, activation and rounding."""

    integer: bool  # the result is 8-bit
    scaled: bool
    residual: bool | None  # whether it is 8-bit, if there is one
    function: str | None  # one of the curves, or the "max" or "min" of a leaky rectifier's two lines
    clamped: tuple[bool, bool]  # below and above. An 8-bit result's range does that

    SCALARS: ClassVar = ("epilogue", "residual_planes", "residual_start")

    @property
    def rows(self) -> list[str]:
        """The vectors that its table holds for each plane."""
        leaky, requantised = self.function in ("max", "min"), self.function in CURVES and self.integer
        wanted = dict(
            scale=self.scaled,
            bias=True,
            residual_scale=self.residual is not None and (self.residual or self.integer),
            slope=leaky,
            intercept=leaky and self.integer,
            result_scale=requantised,
            result_zero=requantised,
            low=self.clamped[0],
            high=self.clamped[1],
        )
        return [name for name, present in wanted.items() if present]

    def writer(self, io: Operands, plane: Value | int) -> Callable[[Pointer, Sequence[Value], Value | int], None]:
        """Load a plane's table. Returns what finishes a run of pixels, given their place and the first's number."""
        table = dict(zip(self.rows, io.by_channel(io.epilogue, plane, len(self.rows)), strict=True))
        if self.residual is not None:
            residual = io.source_plane(self.residual, io.residual_planes + plane) + io.residual_start

        def write(to: Pointer, sums: Sequence[Value], first: Value | int) -> None:
            for run in runs(len(sums), io.processor.word_width(self.integer)):
                values = [sums[at].cast("sitofp", FLOAT) for at in run]
                values = [_affine(value, table.get("scale"), table["bias"]) for value in values]
                if self.residual is not None:
                    added = zip(io.read(residual + (first + run.start) * io.lanes, len(run)), values, strict=True)
                    values = [_affine(term, table.get("residual_scale"), value) for term, value in added]
                io.write(to + run.start * io.lanes, [self._activated(value, table) for value in values])

        return write

    def _activated(self, value: Value, table: dict[str, Value]) -> Value:
        if self.function in CURVES:
            value = CURVES[self.function](value)
            value = value.times_plus(table["result_scale"], table["result_zero"]) if self.integer else value
        elif self.function:
            leaked = value.times_plus(table["slope"], table["intercept"]) if self.integer else value * table["slope"]
            value = value.max(leaked) if self.function == "max" else value.min(leaked)
        value = value.max(table["low"]) if "low" in table else value
        return value.min(table["high"]) if "high" in table else value


def _affine(value: Value, factor: Value | None, term: Value) -> Value:
    return value + term if factor is None else value.times_plus(factor, term)
