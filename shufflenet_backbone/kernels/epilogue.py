"""The epilogue, with which a kernel finishes its values while they are still in registers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

from .ir import FLOAT, Pointer, Value
from .operands import Operands
from .vectors import exp, runs


def _sigmoid(value: Value) -> Value:
    return value.constant(1) / (exp(value * -1) + 1)


def _silu(value: Value) -> Value:
    return value / (exp(value * -1) + 1)


def _hardsigmoid(value: Value) -> Value:
    return value.fma(1 / 6, 0.5).max(0).min(1)


def _hardswish(value: Value) -> Value:
    return value * _hardsigmoid(value)


# Unlike ReLU and leaky ReLU, these activations must be applied before a value is scaled to 8 bits.
CURVES: dict[str, Callable[[Value], Value]] = {
    "sigmoid": _sigmoid,
    "silu": _silu,
    "hardsigmoid": _hardsigmoid,
    "hardswish": _hardswish,
}
# A leaky ReLU is the larger of two lines if its slope is at most 1, and otherwise the smaller.
LEAKY_RELUS = ("max", "min")


@dataclass(frozen=True)
class Epilogue:
    """What follows a kernel's sums, in this order: a scale, a bias, a residual, an activation and rounding."""

    integer: bool  # the result is 8-bit
    scaled: bool  # the sums are multiplied by a scale
    residual_is_integer: bool | None  # None if there is no residual
    function: str | None  # one of CURVES or of LEAKY_RELUS
    clamped: tuple[bool, bool]  # from below, and from above. An 8-bit result is clamped by its range instead

    SCALARS: ClassVar = ("epilogue", "residual_planes", "residual_start")

    @property
    def parameters(self) -> list[str]:
        """The names of the vectors that its table holds for each plane, in order."""
        has_residual = self.residual_is_integer is not None
        leaky = self.function in LEAKY_RELUS
        requantised = self.function in CURVES and self.integer
        clamped_below, clamped_above = self.clamped
        is_needed = dict(
            scale=self.scaled,
            bias=True,
            residual_scale=has_residual and (self.residual_is_integer or self.integer),
            slope=leaky,
            intercept=leaky and self.integer,
            result_scale=requantised,
            result_zero=requantised,
            low=clamped_below,
            high=clamped_above,
        )
        return [name for name, needed in is_needed.items() if needed]


class PlaneWriter:
    """The code that applies an epilogue to one plane and stores the result. Making one loads that plane's table."""

    def __init__(self, epilogue: Epilogue, io: Operands, plane: Value | int) -> None:
        assert epilogue.function is None or epilogue.function in (*CURVES, *LEAKY_RELUS)
        assert not (epilogue.integer and any(epilogue.clamped))

        self._epilogue = epilogue
        self._io = io
        vectors = io.plane_constants("epilogue", plane, len(epilogue.parameters))
        self._table = dict(zip(epilogue.parameters, vectors, strict=True))
        self._residual: Pointer | None = None
        if epilogue.residual_is_integer is not None:
            residual_plane = io.source_plane(epilogue.residual_is_integer, "residual_planes", plane)
            self._residual = residual_plane + io.argument("residual_start")

    def write(self, result: Pointer, sums: Sequence[Value], first_pixel: Value | int) -> None:
        """Finish the sums of neighbouring pixels, and store them at ``result``.

        ``first_pixel`` counts from the start of the region, row after row. It finds the pixels' residuals.
        """
        io = self._io
        for run in runs(len(sums), io.processor.word_width(self._epilogue.integer)):
            values = [sums[pixel].cast("sitofp", FLOAT) for pixel in run]
            values = [self._scale_and_add(value, "scale", self._table["bias"]) for value in values]
            if self._residual is not None:
                residuals = io.read(self._residual + (first_pixel + run.start) * io.lanes, len(run))
                pairs = zip(residuals, values, strict=True)
                values = [self._scale_and_add(residual, "residual_scale", value) for residual, value in pairs]
            io.write(result + run.start * io.lanes, [self._activate(value) for value in values])

    def _scale_and_add(self, value: Value, scale: str, addend: Value) -> Value:
        """Return ``value`` times the parameter named ``scale``, if the table has it, plus ``addend``."""
        if scale in self._table:
            return value.fma(self._table[scale], addend)
        return value + addend

    def _activate(self, value: Value) -> Value:
        table = self._table
        function = self._epilogue.function
        integer = self._epilogue.integer
        if function in CURVES:
            value = CURVES[function](value)
            if integer:
                value = value.fma(table["result_scale"], table["result_zero"])
        elif function in LEAKY_RELUS:
            leaked = value.fma(table["slope"], table["intercept"]) if integer else value * table["slope"]
            value = value.max(leaked) if function == "max" else value.min(leaked)
        if "low" in table:
            value = value.max(table["low"])
        if "high" in table:
            value = value.min(table["high"])
        return value
