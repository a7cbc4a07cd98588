"""The repeated units. One that widens its input also halves its size."""

from functools import partial

import torch
from torch import Tensor, nn

from .layers import ConvNorm, LayerConfig, SqueezeExcite, build_activation
from .shuffle import ChannelShuffle


class UnitV1(nn.Module):
    """Figure 2 (b) and (c) of Zhang et al., arXiv 1707.01083."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        narrow: int | None,
        *,
        groups: int,
        group_input: bool,
        shuffle: bool,
        with_se: bool,
        norm_cfg: LayerConfig,
        act_cfg: LayerConfig,
    ) -> None:
        super().__init__()
        self.downsample = out_channels != in_channels
        narrow = narrow or out_channels // 4
        added = out_channels - in_channels if self.downsample else out_channels
        linear = partial(ConvNorm, norm_cfg=norm_cfg, act_cfg=None)
        self.reduce = linear(in_channels, narrow, groups=groups if group_input else 1, act_cfg=act_cfg)
        self.depthwise = linear(narrow, narrow, 3, stride=2 if self.downsample else 1, groups=narrow)
        # The paper shuffles before the depthwise layer. That is the same network with the layer's filters
        # reordered, and afterwards there is a quarter as much to move at stride 2.
        self.shuffle = ChannelShuffle(groups if shuffle else 1)
        self.expand = linear(narrow, added, groups=groups)
        self.se = SqueezeExcite(added) if with_se else nn.Identity()
        self.act = build_activation(act_cfg)

    def forward(self, x: Tensor) -> Tensor:
        branch = self.se(self.expand(self.shuffle(self.depthwise(self.reduce(x)))))
        if self.downsample:  # the shortcut has been through an activation already
            return torch.cat([nn.functional.avg_pool2d(x, 3, 2, 1), self.act(branch)], 1)
        return self.act(branch + x)


class UnitV2(nn.Module):
    """Figure 3 (c) and (d) of Ma et al., arXiv 1807.11164."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        narrow: int | None,
        *,
        shuffle: bool,
        with_se: bool,
        norm_cfg: LayerConfig,
        act_cfg: LayerConfig,
    ) -> None:
        super().__init__()
        self.downsample = out_channels != in_channels
        half = out_channels // 2
        narrow = narrow or half
        pointwise = partial(ConvNorm, out_channels=half, norm_cfg=norm_cfg, act_cfg=act_cfg)
        depthwise = partial(ConvNorm, kernel_size=3, norm_cfg=norm_cfg, act_cfg=None)
        if self.downsample:
            self.shortcut = nn.Sequential(
                depthwise(in_channels, in_channels, stride=2, groups=in_channels), pointwise(in_channels)
            )
        self.reduce = pointwise(in_channels if self.downsample else half, out_channels=narrow)
        self.depthwise = depthwise(narrow, narrow, stride=2 if self.downsample else 1, groups=narrow)
        self.expand = pointwise(narrow)
        self.se = SqueezeExcite(half) if with_se else nn.Identity()
        self.shuffle = ChannelShuffle(2 if shuffle else 1)

    def forward(self, x: Tensor) -> Tensor:
        kept, worked = (self.shortcut(x), x) if self.downsample else x.chunk(2, 1)
        worked = self.se(self.expand(self.depthwise(self.reduce(worked))))
        return self.shuffle(torch.cat([kept, worked], 1))


Unit = UnitV1 | UnitV2
