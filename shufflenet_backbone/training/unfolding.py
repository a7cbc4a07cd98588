"""Giving BatchNorm back the statistics that a published file has folded into its convolutions."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..backbone.layers import FOLDED
from ..tasks.pixel_model import PixelModel

# The images all go through the network at once, so there are limits on their number and on their total area.
MOST_IMAGES = 32
MOST_PIXELS = 6_000_000


@torch.no_grad()
def unfold_on(batches: Iterable[dict[str, Any]], model: nn.Module) -> None:
    """Let each folded layer measure its statistics on several batches together.

    It would otherwise measure the first batch alone. Its running statistics would then drift to those of the whole
    data, and change what the network computes even if no weight moved.

    Args:
        batches: The training batches, of which only the first few are read.
        model: The model. It is left as it is unless it is one of ours, has a folded layer, and runs its own network.
    """
    norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    is_folded = any(norm.num_batches_tracked == FOLDED for norm in norms)
    if not is_folded or not isinstance(model, PixelModel) or model.stand_in is not None:
        return

    preprocessor = model.get_submodule("data_preprocessor")
    images: list[torch.Tensor] = []
    for batch in batches:
        images.extend(preprocessor(batch)["inputs"])
        _, height, width = images[0].shape
        if len(images) >= MOST_IMAGES or len(images) * height * width >= MOST_PIXELS:
            break
    pixels = torch.stack(images).contiguous(memory_format=torch.channels_last)
    model.train()
    model.scores(pixels)
