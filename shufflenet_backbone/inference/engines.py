"""Choosing between PyTorch and the fused kernels."""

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
from ..graph.tracing import UnsupportedOp
from ..notes import notes
from ..tasks.pixel_model import PixelModel
from .calibrations import saved_calibration
from .trained import Trained

Network = Callable[[Tensor], Any]

# Setting the kernels up for a shape of image takes as long as they save on 4 to 8 images if they are in the cache, and
# on up to 45 or so if they must be compiled. This lies between the two, where a wrong choice costs little.
IMAGES_FOR_KERNELS = 16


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
        """Put the kernels under the whole of one of our models, or under the backbone of any other.

        Args:
            model: The model, with its weights loaded. It is left as it is if PyTorch is to run it.
            trained: Its checkpoint, which INT8 needs for calibrating.
            images: How many images it is expected to run on.
        """
        is_on_gpu = not next(model.parameters()).is_cpu
        if self.engine == "torch" or (self.allows_gpu and is_on_gpu):
            return
        network = network_of(model.to("cpu"))
        kernels: Network
        if self.engine == "auto" and self.precision == "fp32":
            if not has_kernels():
                return
            kernels = _KernelsForCommonShapes(network, images, self.threads)
        else:
            from ..kernels import Accelerated

            statistics = None
            if self.precision == "int8":
                statistics = saved_calibration(model, network, trained, self.calibration_root)
            kernels = Accelerated(network, self.threads, statistics)
        if isinstance(model, PixelModel):
            model.stand_in = kernels
        else:
            model.backbone.forward = kernels


@cache
def has_kernels() -> bool:
    """Return whether the library that compiles the kernels is installed. If not, the user is told, once."""
    if find_spec("llvmlite") is None:
        notes.warning("The fused kernels need llvmlite, which is not installed, so PyTorch runs the model.")
        return False
    return True


def network_of(model: BaseModel) -> Network:
    """Return the part of a model that the kernels can run: the network of one of ours, or the backbone of any other."""
    return model.network if isinstance(model, PixelModel) else model.backbone.forward


class _KernelsForCommonShapes:
    """Runs a network in PyTorch, and moves a shape of image to the kernels at its ``IMAGES_FOR_KERNELS``-th image.

    Most jobs have only one shape. So where at least that many images are expected, the first shape moves at once.
    """

    def __init__(self, network: Network, expected_images: int, threads: int | None) -> None:
        self._network = network
        self._expected_images = expected_images
        self._threads = threads
        self._images_by_shape = Counter[torch.Size]()
        self._runner_by_shape: dict[torch.Size, Network] = {}  # for the shapes that have been moved
        self._kernels: Network | None = None

    def __call__(self, batch: Tensor) -> Any:
        shape = batch.shape[1:]
        if shape not in self._runner_by_shape:
            with preparing:
                self._count(shape, len(batch))
        runner = self._runner_by_shape.get(shape, self._network)
        if runner is not self._network:
            try:
                return runner(batch)
            except UnsupportedOp:
                self._runner_by_shape[shape] = self._network  # for good, so that it is traced only once
        return self._network(batch)

    def _count(self, shape: torch.Size, images: int) -> None:
        """Count some images of a shape, and move that shape if its time has come."""
        starts_long_job = not self._images_by_shape and self._expected_images >= IMAGES_FOR_KERNELS
        self._images_by_shape[shape] += images
        if starts_long_job or self._images_by_shape[shape] >= IMAGES_FOR_KERNELS:
            self._move_to_kernels(shape)

    def _move_to_kernels(self, shape: torch.Size) -> None:
        """Give the shape to the kernels, unless they already have as many shapes as they can keep plans for."""
        from ..kernels.accelerated import PLANS_KEPT, Accelerated

        # A shape may need two plans, and a plan that is dropped has to be lowered again.
        if 2 * len(self._runner_by_shape) >= PLANS_KEPT:
            return
        if self._kernels is None:
            self._kernels = Accelerated(self._network, self._threads)
        self._runner_by_shape.setdefault(shape, self._kernels)
