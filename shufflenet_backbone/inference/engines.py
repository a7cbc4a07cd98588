"""Choosing between PyTorch and the fused kernels."""

import sys
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from mmengine.model import BaseModel
from torch import Tensor

from ..errors import InputError, check_choice
from ..forking import preparing
from ..graph.tracing import UnsupportedOp, trace
from ..tasks.pixel_model import PixelModel
from .calibrations import saved_calibration
from .trained import Trained

# Rough costs, in seconds. Only their ratios matter, and near the break-even point either choice is good.
SAVED_PER_CALL, SAVED_PER_MULTIPLY_ADD = 0.004, 3e-11
LOWERING, COMPILING_A_KERNEL = 0.15, 0.06


@dataclass(frozen=True)
class EngineChoice:
    """A checked request for an engine and a precision. The fields are ``Predictor``'s arguments of the same names."""

    engine: str = "auto"
    precision: str = "fp32"
    threads: int | None = None
    calibration_root: str | None = None

    def __post_init__(self) -> None:
        check_choice("engine", self.engine, ("auto", "kernels", "torch"))
        check_choice("precision", self.precision, ("fp32", "int8"))
        if (self.engine, self.precision) == ("torch", "int8"):
            raise InputError("int8 runs only on the kernels")
        if self.threads is not None and self.threads < 1:
            raise InputError(f"threads must be at least 1; got {self.threads}")

    @property
    def allows_gpu(self) -> bool:
        """Whether the choice leaves PyTorch free to run the model, on a GPU if there is one."""
        return self.engine != "kernels" and self.precision == "fp32"

    def attach(self, model: BaseModel, trained: Trained, images: int) -> None:
        """Put the kernels under the whole of one of our models, or under the backbone of any other."""
        if self.engine == "torch" or (self.allows_gpu and not next(model.parameters()).is_cpu):
            return
        network = network_of(model.to("cpu"))
        kernels: Callable[[Tensor], Any]
        if self.allows_gpu:
            if not has_kernels():
                return
            kernels = _WhenItPays(network, images, self.threads)
        else:
            from ..kernels import Accelerated

            statistics = (
                saved_calibration(model, network, trained, self.calibration_root) if self.precision == "int8" else None
            )
            kernels = Accelerated(network, self.threads, statistics)
        if isinstance(model, PixelModel):
            model.stand_in = kernels
        else:
            model.backbone.forward = kernels


@cache
def has_kernels() -> bool:
    """Whether the library that compiles them is installed. If not, the user is told, once."""
    if not (found := find_spec("llvmlite") is not None):
        print("The fused kernels need llvmlite, which is not installed, so PyTorch runs the model.", file=sys.stderr)
    return found


def network_of(model: BaseModel) -> Callable[[Tensor], Any]:
    """The part of a model that the kernels can run: the network of one of ours, or the backbone of any other."""
    return model.network if isinstance(model, PixelModel) else model.backbone.forward


class _WhenItPays:
    """Moves each shape of image to the kernels once the images still to come are likely to repay the set-up."""

    def __init__(self, network: Callable[[Tensor], Any], images: int, threads: int | None) -> None:
        self.network, self.images, self.threads = network, images, threads
        self._images_by_shape: Counter[torch.Size] = Counter()
        self._images_done = 0
        self._moved: dict[torch.Size, bool] = {}  # False for a shape that the kernels cannot take
        self._set_up_costs: dict[torch.Size, float] = {}  # for the shapes that have been lowered
        self._multiply_adds_per_pixel = 0.0
        self._kernels: Any = None

    def __call__(self, batch: Tensor) -> Any:
        if (shape := batch.shape[1:]) not in self._moved:
            with preparing:
                self._consider(batch)
        self._images_done += len(batch)
        return self._kernels(batch) if self._moved.get(shape) else self.network(batch)

    def _consider(self, batch: Tensor) -> None:
        shape, seen = batch.shape[1:], self._images_done
        # Until shown otherwise, all images are like the first. A shape met once may never come again.
        share = self._images_by_shape[shape] / seen if seen else 1
        expected = len(batch) + max(self.images - seen - len(batch), 0) * share
        self._images_by_shape[shape] += len(batch)
        try:
            if self._pays(batch, expected):
                self._moved[shape] = True
        except UnsupportedOp:
            self._moved[shape] = False

    def _pays(self, batch: Tensor, expected: float) -> bool:
        shape, pixels = batch.shape[1:], batch.shape[2] * batch.shape[3]
        if not self._multiply_adds_per_pixel:
            self._multiply_adds_per_pixel = trace(self.network, shape, batch.dtype).multiply_adds / pixels
        multiply_adds = self._multiply_adds_per_pixel * pixels
        saving = expected * (SAVED_PER_CALL / len(batch) + SAVED_PER_MULTIPLY_ADD * multiply_adds)
        if saving < LOWERING:
            return False
        from ..kernels.accelerated import PLANS_KEPT, Accelerated

        if shape not in self._set_up_costs:
            # A shape may need two plans, and one that is dropped is lowered again.
            if 2 * len(self._set_up_costs) >= PLANS_KEPT:
                return False
            self._kernels = self._kernels or Accelerated(self.network, self.threads)
            self._set_up_costs[shape] = COMPILING_A_KERNEL * self._kernels.kernels_to_compile(batch)
        return saving > self._set_up_costs[shape]
