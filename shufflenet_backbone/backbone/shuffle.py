"""The channel shuffle lets information pass between the groups of grouped convolutions."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function, has_torch_function_unary


def channel_shuffle(x: Tensor, groups: int) -> Tensor:
    """Deal the channels of ``groups`` groups out in turn: ABCDEF in 3 groups gives ACEBDF.

    Args:
        x: A map of batch x channels x height x width.
        groups: The number of groups, which must divide the channels.
    """
    if has_torch_function_unary(x):  # lets a tracer see one op, not three reshapes
        return handle_torch_function(channel_shuffle, (x,), x, groups)
    if groups == 1:
        return x
    batch, channels, height, width = x.shape
    if x.stride(1) == 1:  # stay in channels_last, which the layers around run fastest in
        pixels = x.permute(0, 2, 3, 1).reshape(batch, height, width, groups, -1)
        shuffled = pixels.transpose(3, 4).reshape(batch, height, width, channels)
        return shuffled.permute(0, 3, 1, 2)
    grouped = x.reshape(batch, groups, -1, height, width)
    return grouped.transpose(1, 2).reshape(batch, channels, height, width)


def shuffle_order(channels: int, groups: int) -> Tensor:
    """Return, for each position after the shuffle, the channel that lands there."""
    return channel_shuffle(torch.arange(channels).view(1, -1, 1, 1), groups).flatten()


class ChannelShuffle(nn.Module):
    """A shuffle whose group count is saved with the weights.

    Weights mean nothing without the wiring they were trained under, and some published ones use the
    inverse permutation, which is a shuffle in ``channels / groups`` groups.

    Args:
        groups: The number of groups, until weights are loaded.
    """

    saved_groups: Tensor

    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups  # as a Python number too: reading a buffer would stall a GPU
        self.register_buffer("saved_groups", torch.tensor(groups))

    def forward(self, x: Tensor) -> Tensor:
        return channel_shuffle(x, self.groups)

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.groups = int(self.saved_groups)

    def extra_repr(self) -> str:
        return f"groups={self.groups}"
