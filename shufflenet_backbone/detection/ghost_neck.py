"""NanoDet-Plus's neck: path aggregation through Ghost blocks (Han et al., arXiv 1911.11907)."""

from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ..backbone.layers import LEAKY_RELU, ConvNorm, LayerConfig
from .neck import separable


class Ghost(nn.Module):
    """A pointwise layer makes half of the channels, and a cheap depthwise one makes the rest from those.

    Args:
        in_channels: The width of the input.
        out_channels: The width of the two halves together.
        act_cfg: The activation of both layers, or None for none.
    """

    def __init__(self, in_channels: int, out_channels: int, act_cfg: LayerConfig | None) -> None:
        super().__init__()
        half = out_channels // 2
        self.primary = ConvNorm(in_channels, half, act_cfg=act_cfg)
        self.cheap = ConvNorm(half, half, kernel_size=3, groups=half, act_cfg=act_cfg)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], dim=1)


class GhostMerge(nn.Module):
    """Merges a level's map with one of the same size from a neighbouring level.

    Args:
        channels: The width of each of the two maps, and of the output.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        joined_channels = 2 * channels
        self.body = nn.Sequential(
            Ghost(joined_channels, channels, act_cfg=LEAKY_RELU),
            Ghost(channels, channels, act_cfg=None),
        )
        self.shortcut = nn.Sequential(
            ConvNorm(joined_channels, joined_channels, kernel_size=5, groups=joined_channels, act_cfg=None),
            ConvNorm(joined_channels, channels, act_cfg=None),
        )

    def forward(self, neighbour: Tensor, level: Tensor) -> Tensor:
        joined = torch.cat([neighbour, level], dim=1)
        return self.body(joined) + self.shortcut(joined)


@MODELS.register_module()
class GhostPAN(nn.Module):
    """A neck that merges its levels top-down and then bottom-up, and adds one more at twice the last stride.

    Args:
        in_channels: The width of each of the backbone's maps, finest first. The detector supplies them.
        channels: The width of every output.
    """

    def __init__(self, in_channels: Sequence[int], channels: int = 96) -> None:
        super().__init__()
        merges = range(len(in_channels) - 1)
        self.channels = channels
        self.lateral = nn.ModuleList(ConvNorm(width, channels, act_cfg=LEAKY_RELU) for width in in_channels)
        self.top_down = nn.ModuleList(GhostMerge(channels) for _ in merges)
        self.bottom_up = nn.ModuleList(GhostMerge(channels) for _ in merges)
        self.shrink = nn.ModuleList(separable(channels, stride=2, leaky=True) for _ in merges)
        self.extra_from_input = separable(channels, stride=2, leaky=True)
        self.extra_from_output = separable(channels, stride=2, leaky=True)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, inputs, strict=True)]
        coarsest_input = levels[-1]
        for index in reversed(range(len(levels) - 1)):
            from_coarser = functional.interpolate(levels[index + 1], levels[index].shape[2:], mode="bilinear")
            levels[index] = self.top_down[index](from_coarser, levels[index])
        for index in range(len(levels) - 1):
            from_finer = self.shrink[index](levels[index])
            levels[index + 1] = self.bottom_up[index](from_finer, levels[index + 1])
        extra_level = self.extra_from_input(coarsest_input) + self.extra_from_output(levels[-1])
        return (*levels, extra_level)
