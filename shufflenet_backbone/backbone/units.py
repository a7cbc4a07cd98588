"""The repeated units. A stage's first one widens its input, and has the stage's stride."""

from functools import partial

import torch
from torch import Tensor, nn

from .layers import ConvNorm, DilatedAverage, LayerConfig, SqueezeExcite, build_activation
from .shuffle import ChannelShuffle


class UnitV1(nn.Module):
    """Figure 2 (b) and (c) of Zhang et al., arXiv 1707.01083."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        narrow: int | None,
        *,
        stride: int,
        dilation: int,
        groups: int,
        group_input: bool,
        shuffle: bool,
        with_se: bool,
        norm_cfg: LayerConfig,
        act_cfg: LayerConfig,
    ) -> None:
        super().__init__()
        self.widens = out_channels != in_channels
        narrow = narrow or out_channels // 4
        added = out_channels - in_channels if self.widens else out_channels
        linear = partial(ConvNorm, norm_cfg=norm_cfg, act_cfg=None)
        self.reduce = linear(in_channels, narrow, groups=groups if group_input else 1, act_cfg=act_cfg)
        self.depthwise = linear(narrow, narrow, 3, stride, groups=narrow, dilation=dilation)
        # The paper shuffles before the depthwise layer. That is the same network with the layer's filters
        # reordered, and afterwards there is a quarter as much to move at stride 2.
        self.shuffle = ChannelShuffle(groups if shuffle else 1)
        self.expand = linear(narrow, added, groups=groups)
        self.se = SqueezeExcite(added) if with_se else nn.Identity()
        self.act = build_activation(act_cfg)
        self.shortcut: nn.Module = nn.Identity()
        if self.widens:
            self.shortcut = (
                DilatedAverage(in_channels, stride, dilation) if dilation > 1 else nn.AvgPool2d(3, stride, 1)
            )

    def forward(self, x: Tensor) -> Tensor:
        branch = self.se(self.expand(self.shuffle(self.depthwise(self.reduce(x)))))
        if self.widens:  # the shortcut has been through an activation already
            return torch.cat([self.shortcut(x), self.act(branch)], 1)
        return self.act(branch + x)


class UnitV2(nn.Module):
    """Figure 3 (c) and (d) of Ma et al., arXiv 1807.11164."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        narrow: int | None,
        *,
        stride: int,
        dilation: int,
        shuffle: bool,
        with_se: bool,
        norm_cfg: LayerConfig,
        act_cfg: LayerConfig,
    ) -> None:
        super().__init__()
        self.widens = out_channels != in_channels
        half = out_channels // 2
        narrow = narrow or half
        pointwise = partial(ConvNorm, out_channels=half, norm_cfg=norm_cfg, act_cfg=act_cfg)
        depthwise = partial(ConvNorm, kernel_size=3, stride=stride, dilation=dilation, norm_cfg=norm_cfg, act_cfg=None)
        self.shortcut: nn.Module = nn.Identity()
        if self.widens:
            self.shortcut = nn.Sequential(
                depthwise(in_channels, in_channels, groups=in_channels), pointwise(in_channels)
            )
        self.reduce = pointwise(in_channels if self.widens else half, out_channels=narrow)
        self.depthwise = depthwise(narrow, narrow, groups=narrow)
        self.expand = pointwise(narrow)
        self.se = SqueezeExcite(half) if with_se else nn.Identity()
        self.shuffle = ChannelShuffle(2 if shuffle else 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, worked = [self.shortcut(x), x] if self.widens else x.chunk(2, 1)
        worked = self.se(self.expand(self.depthwise(self.reduce(worked))))
        return self.shuffle(torch.cat([kept, worked], 1))


Unit = UnitV1 | UnitV2
