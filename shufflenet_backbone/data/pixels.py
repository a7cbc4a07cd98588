"""Our models take plain 8-bit RGB and normalise it themselves.

A quarter as many bytes cross to a GPU, and the fused kernels and exports need no preprocessing around them.
"""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from mmengine.model import BaseDataPreprocessor
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..weights.imagenet import MEAN, STD


@MODELS.register_module()
class StackPixels(BaseDataPreprocessor):
    """Turns a pipeline's BGR images into one RGB batch, in channels_last and still 8-bit."""

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        batch = torch.stack([self.cast_data(image) for image in data["inputs"]])
        inputs = torch.stack(batch.unbind(1)[::-1], -1).permute(0, 3, 1, 2)
        return dict(inputs=inputs, data_samples=self.cast_data(data.get("data_samples")))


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
