"""The units that a stage repeats. A stage's first one widens its input, and has the stage's stride."""

import torch
from torch import Tensor, nn

from .layers import ConvNorm, DilatedAverage, LayerConfig, SqueezeExcite, build_activation
from .shuffle import ChannelShuffle


class UnitV1(nn.Module):
    """ShuffleNet V1's unit, as in Figure 2 (b) and (c) of Zhang et al., arXiv 1707.01083.

    ``bottleneck`` is the inner width, or None for the paper's. ``group_input`` says whether the first convolution has
    groups. The other arguments are ``ShuffleNet``'s.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bottleneck: int | None,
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
        bottleneck = bottleneck or out_channels // 4
        # A unit that widens concatenates its branch to its input. The others add the two.
        branch_channels = out_channels - in_channels if self.widens else out_channels
        input_groups = groups if group_input else 1
        self.reduce = ConvNorm(in_channels, bottleneck, groups=input_groups, norm_cfg=norm_cfg, act_cfg=act_cfg)
        self.depthwise = _depthwise(bottleneck, stride, dilation, norm_cfg)
        # The paper shuffles before the depthwise layer. That is the same network with the layer's filters
        # reordered, and afterwards there is a quarter as much to move at stride 2.
        self.shuffle = ChannelShuffle(groups if shuffle else 1)
        self.expand = ConvNorm(bottleneck, branch_channels, groups=groups, norm_cfg=norm_cfg, act_cfg=None)
        self.se = SqueezeExcite(branch_channels) if with_se else nn.Identity()
        self.act = build_activation(act_cfg)
        self.shortcut: nn.Module
        if not self.widens:
            self.shortcut = nn.Identity()
        elif dilation > 1:
            self.shortcut = DilatedAverage(in_channels, stride, dilation)
        else:
            self.shortcut = nn.AvgPool2d(3, stride, 1)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.depthwise(self.reduce(x))
        branch = self.se(self.expand(self.shuffle(branch)))
        if self.widens:  # the shortcut has been through an activation already
            return torch.cat([self.shortcut(x), self.act(branch)], 1)
        return self.act(branch + x)


class UnitV2(nn.Module):
    """ShuffleNet V2's unit, as in Figure 3 (c) and (d) of Ma et al., arXiv 1807.11164.

    ``bottleneck`` is the inner width, or None for the paper's. The other arguments are ``ShuffleNet``'s.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        bottleneck: int | None,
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
        bottleneck = bottleneck or half
        self.shortcut: nn.Module = nn.Identity()
        if self.widens:
            self.shortcut = nn.Sequential(
                _depthwise(in_channels, stride, dilation, norm_cfg),
                ConvNorm(in_channels, half, norm_cfg=norm_cfg, act_cfg=act_cfg),
            )
        # A unit that widens gives its whole input to both paths. The others give half to each.
        branch_inputs = in_channels if self.widens else half
        self.reduce = ConvNorm(branch_inputs, bottleneck, norm_cfg=norm_cfg, act_cfg=act_cfg)
        self.depthwise = _depthwise(bottleneck, stride, dilation, norm_cfg)
        self.expand = ConvNorm(bottleneck, half, norm_cfg=norm_cfg, act_cfg=act_cfg)
        self.se = SqueezeExcite(half) if with_se else nn.Identity()
        self.shuffle = ChannelShuffle(2 if shuffle else 1)

    def forward(self, x: Tensor) -> Tensor:
        if self.widens:
            shortcut = self.shortcut(x)
            branch = x
        else:
            shortcut, branch = x.chunk(2, 1)
        branch = self.depthwise(self.reduce(branch))
        branch = self.se(self.expand(branch))
        return self.shuffle(torch.cat([shortcut, branch], 1))


def _depthwise(channels: int, stride: int, dilation: int, norm_cfg: LayerConfig) -> ConvNorm:
    """Build a 3x3 depthwise layer. In both papers it has no activation."""
    return ConvNorm(channels, channels, 3, stride, groups=channels, norm_cfg=norm_cfg, act_cfg=None, dilation=dilation)


Unit = UnitV1 | UnitV2
