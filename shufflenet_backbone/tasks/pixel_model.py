"""Our models take plain 8-bit RGB and normalise it themselves.

A quarter as many bytes cross to a GPU, and the fused kernels and exports need no preprocessing around them.
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.model import BaseDataPreprocessor
from mmengine.registry import FUNCTIONS, MODELS
from mmengine.structures import BaseDataElement
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves
from torch.utils.data import default_collate

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import Resizing
from shufflenet_runtime.results import Decoder, Result
from shufflenet_runtime.tiles.tiling import Tiling

from ..errors import InputError
from ..weights.files import State
from ..weights.imagenet import MEAN, STD

LUMA = (0.299, 0.587, 0.114)
Maps = Tensor | tuple[list[Tensor], ...]  # one output, or some for each level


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
        batch = images if isinstance(images, Tensor) else torch.stack(images)
        bgr_planes = batch.to(self.device, non_blocking=True).unbind(1)
        inputs = torch.stack(bgr_planes[::-1], -1).permute(0, 3, 1, 2)
        return dict(inputs=inputs, data_samples=data.get("data_samples"))


class Normalize(nn.Module):
    """Turns 8-bit RGB into floats, standardised by ImageNet's mean and deviation; or into one channel of luma."""

    mean: Tensor
    std: Tensor
    luma: Tensor

    def __init__(self, backbone: Mapping[str, object]) -> None:
        super().__init__()
        channels = backbone.get("in_channels", 3)
        if channels not in (1, 3):
            raise InputError(f"our models read grey or RGB images, so in_channels must be 1 or 3; got {channels!r}")
        self.is_grey = channels == 1
        for name, values in dict(mean=MEAN, std=STD, luma=LUMA).items():
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        colours = (pixels.float() - self.mean) / self.std
        return torch.conv2d(colours, self.luma[None]) if self.is_grey else colours


class PixelModel:
    """One of our models: a ``network`` that can be traced, and a ``decoder`` for what it returns."""

    stand_in: Callable[[Tensor], Maps] | None = None  # runs in place of ``network``, as the kernels do

    def __getstate__(self) -> dict[str, object]:
        """Leave the stand-in out of a copy, which may get other weights."""
        return {name: value for name, value in vars(self).items() if name != "stand_in"}

    def network(self, pixels: Tensor) -> Maps:
        """Turn a batch of 8-bit RGB into what the decoder takes."""
        raise NotImplementedError

    def scores(self, pixels: Tensor) -> Maps:
        """Return the last layers' outputs, before any step that has no gradient."""
        return self.network(pixels)

    def loss_of(self, scores: Any, samples: Sequence[BaseDataElement]) -> dict[str, Tensor]:
        """Return the training losses of what ``scores`` gave."""
        raise NotImplementedError

    def decoder(self) -> Decoder:
        """Return the decoder, with the model's present settings."""
        raise NotImplementedError

    def output_names(self) -> tuple[str, ...]:
        """Return the names of the network's tensors, in order."""
        raise NotImplementedError

    def decoder_for(self, state: State) -> Decoder:
        """Return the decoder of a checkpoint that has these weights."""
        return self.decoder()

    def outputs(self, pixels: Tensor) -> list[np.ndarray]:
        """Return the network's outputs for a batch, from the stand-in if there is one.

        They are decoded in NumPy: PyTorch's threads would go on spinning on the cores that the kernels need next.
        """
        network = self.stand_in or self.network
        tensors = tree_leaves(network(pixels))
        return [(tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True) for tensor in tensors]

    def results(self, pixels: Tensor, sizes: Sequence[Size], parts: Sequence[Size | None] = ()) -> list[Any]:
        """Return the decoder's result for each image of a batch.

        Args:
            sizes: The sizes that the images had before resizing.
            parts: How much of the input each takes up, where the rest is padding.
        """
        decoder = self.decoder()
        outputs = self.outputs(pixels)
        input_size = Size.of_shape(pixels.shape[2:])
        results = []
        for row, (size, part) in enumerate(zip_longest(sizes, parts)):
            of_image = [output[row] for output in outputs]
            if part in (None, input_size):
                results.append(decoder(of_image, input_size, size))
            else:
                results.append(decoder.without_padding(of_image, input_size, part, size))
        return results

    def tiled_results(self, pixels: Tensor, tiling: Tiling, resizing: Resizing) -> list[Any]:
        """Return the result for each whole image of a batch, taken a window at a time."""

        def on_window(rgb: np.ndarray) -> Result:
            size = Size.of_shape(rgb.shape)
            window = as_batch(resizing(rgb)).to(pixels.device)
            return self.results(window, [size], [resizing.part_filled(size)])[0]

        return [tiling(image.permute(1, 2, 0).numpy(force=True), on_window) for image in pixels]


class ScoresOf(nn.Module):
    """A module whose forward pass is a model's ``scores``, for converters that take nothing else."""

    def __init__(self, model: PixelModel) -> None:
        super().__init__()
        self.model = model

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return tuple(tree_leaves(self.model.scores(pixels)))


def as_batch(rgb: np.ndarray) -> Tensor:
    """Return an RGB image as a batch of one for our models, in channels_last."""
    return torch.from_numpy(np.require(rgb, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
