"""NanoDet-Plus's neck: path aggregation through Ghost blocks (Han et al., arXiv 1911.11907)."""

from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ..backbone.layers import LEAKY_RELU, ConvNorm, LayerConfig
from .neck import separable


class Ghost(nn.Module):
    """A pointwise layer makes half of the channels, and a cheap depthwise one makes the rest from those."""

    def __init__(self, in_channels: int, out_channels: int, act_cfg: LayerConfig | None) -> None:
        super().__init__()
        half = out_channels // 2
        self.primary = ConvNorm(in_channels, half, act_cfg=act_cfg)
        self.cheap = ConvNorm(half, half, 3, groups=half, act_cfg=act_cfg)

    def forward(self, x: Tensor) -> Tensor:
        primary = self.primary(x)
        return torch.cat([primary, self.cheap(primary)], 1)


class GhostMerge(nn.Module):
    """Makes one map of two that have the same size and width."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        both = 2 * channels
        self.body = nn.Sequential(Ghost(both, channels, LEAKY_RELU), Ghost(channels, channels, None))
        self.shortcut = nn.Sequential(
            ConvNorm(both, both, 5, groups=both, act_cfg=None), ConvNorm(both, channels, act_cfg=None)
        )

    def forward(self, arriving: Tensor, own: Tensor) -> Tensor:
        both = torch.cat([arriving, own], 1)
        return self.body(both) + self.shortcut(both)


@MODELS.register_module()
class GhostPAN(nn.Module):
    """Top-down and then bottom-up, with one more level at twice the last stride."""

    def __init__(self, in_channels: Sequence[int], channels: int = 96) -> None:
        super().__init__()
        self.channels = channels
        self.lateral = nn.ModuleList(ConvNorm(width, channels, act_cfg=LEAKY_RELU) for width in in_channels)
        self.top_down, self.bottom_up = (nn.ModuleList(GhostMerge(channels) for _ in in_channels[1:]) for _ in range(2))
        self.shrink = nn.ModuleList(separable(channels, 2, leaky=True) for _ in in_channels[1:])
        self.extra_from_input, self.extra_from_output = (separable(channels, 2, leaky=True) for _ in range(2))

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, inputs, strict=True)]
        coarsest_input = levels[-1]
        for index in reversed(range(len(levels) - 1)):
            coarser = functional.interpolate(levels[index + 1], levels[index].shape[2:], mode="bilinear")
            levels[index] = self.top_down[index](coarser, levels[index])
        for index in range(len(levels) - 1):
            levels[index + 1] = self.bottom_up[index](self.shrink[index](levels[index]), levels[index + 1])
        return *levels, self.extra_from_input(coarsest_input) + self.extra_from_output(levels[-1])
