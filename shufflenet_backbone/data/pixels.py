"""Our models take plain 8-bit RGB and normalise it themselves.

A quarter as many bytes cross to a GPU, and the fused kernels and exports need no preprocessing around them.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.model import BaseDataPreprocessor
from mmengine.registry import FUNCTIONS, MODELS
from torch import Tensor, nn
from torch.utils.data import default_collate

from ..weights.imagenet import MEAN, STD


@FUNCTIONS.register_module()
def stack_images(samples: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Collate for ``StackPixels``, so that a worker hands over one block of memory and not one for each image."""
    batch = pseudo_collate(samples)
    return batch | dict(inputs=default_collate(batch["inputs"]))


@MODELS.register_module()
class StackPixels(BaseDataPreprocessor):
    """Turns a pipeline's BGR images into one RGB batch, in channels_last and still 8-bit.

    The labels stay on the CPU: a loss gathers them there, and moves them in one piece.
    """

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        images = data["inputs"]
        batch = (images if isinstance(images, Tensor) else torch.stack(images)).to(self.device, non_blocking=True)
        inputs = torch.stack(batch.unbind(1)[::-1], -1).permute(0, 3, 1, 2)
        return dict(inputs=inputs, data_samples=data.get("data_samples"))


class Normalize(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(MEAN).view(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(STD).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels.float() - self.mean) / self.std


class Result(Protocol):
    """What a model found in one image."""

    def to_json(self, classes: Sequence[str]) -> dict[str, Any]: ...

    def draw(self, image: np.ndarray, classes: Sequence[str]) -> np.ndarray: ...


class PixelModel:
    """A model in two parts: a ``network`` that can be traced, and the decoding of what it returns."""

    engine: Callable[[Tensor], Any] | None = None  # runs in place of ``network``, when set

    def __getstate__(self) -> dict[str, Any]:
        """A copy may get other weights, so it must not share the engine."""
        return {name: value for name, value in vars(self).items() if name != "engine"}

    def network(self, pixels: Tensor) -> Any:
        raise NotImplementedError

    def scores(self, pixels: Tensor) -> Any:
        """The last layers' outputs, before any step that has no gradient."""
        return self.network(pixels)

    def loss_of(self, scores: Any, samples: Sequence[Any]) -> dict[str, Tensor]:
        raise NotImplementedError

    def decode(self, outputs: Any, pixels: Tensor, shapes: Sequence[tuple[int, int]]) -> Sequence[Result]:
        """One result for each image, given the heights and widths that they had before resizing."""
        raise NotImplementedError

    def infer(self, pixels: Tensor, shapes: Sequence[tuple[int, int]]) -> Sequence[Any]:
        return self.decode((self.engine or self.network)(pixels), pixels, shapes)
