"""Giving BatchNorm back the statistics that a published file has folded away."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from ..backbone.layers import FOLDED
from ..tasks.pixel_model import PixelModel

MOST_IMAGES = 32
MOST_PIXELS = 6_000_000  # of all of them, which go through the network at once


@torch.no_grad()
def unfold_on(batches: Iterable[dict[str, Any]], model: nn.Module) -> None:
    """Let each folded layer measure itself on several batches together.

    It would otherwise take the first batch alone. Its running statistics would then drift to those of the whole data,
    and change what the network computes even if no weight moved.
    """
    norms = [layer for layer in model.modules() if isinstance(layer, nn.modules.batchnorm._BatchNorm)]
    is_folded = any(norm.num_batches_tracked == FOLDED for norm in norms)
    if not is_folded or not isinstance(model, PixelModel) or model.stand_in is not None:
        return
    preprocessor = model.get_submodule("data_preprocessor")
    images: list[torch.Tensor] = []
    for batch in batches:
        images += preprocessor(batch)["inputs"]
        if len(images) >= MOST_IMAGES or len(images) * images[0][0].numel() >= MOST_PIXELS:
            break
    model.train()
    model.scores(torch.stack(images).contiguous(memory_format=torch.channels_last))
