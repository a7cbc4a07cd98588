"""A path-aggregation neck (Liu et al., arXiv 1803.01534) of separable convolutions."""

from collections.abc import Sequence

from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ..backbone.layers import LEAKY_RELU, RELU, ConvNorm


def separable(channels: int, stride: int = 1, leaky: bool = False) -> nn.Module:
    """A 5x5 depthwise convolution and then a pointwise one. A ReLU follows the second, or a leaky one each."""
    first, second = (LEAKY_RELU, LEAKY_RELU) if leaky else (None, RELU)
    return nn.Sequential(
        ConvNorm(channels, channels, 5, stride, channels, act_cfg=first), ConvNorm(channels, channels, act_cfg=second)
    )


@MODELS.register_module()
class LitePAN(nn.Module):
    """Top-down and then bottom-up. Levels are summed, which the kernels fuse, where MMDet's necks concatenate."""

    def __init__(self, in_channels: Sequence[int], channels: int = 80) -> None:
        super().__init__()
        self.channels = channels
        self.lateral = nn.ModuleList(ConvNorm(width, channels) for width in in_channels)
        self.top_down, self.shrink, self.bottom_up = (
            nn.ModuleList(separable(channels, stride) for _ in in_channels[1:]) for stride in (1, 2, 1)
        )

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, inputs, strict=True)]
        for index in reversed(range(len(levels) - 1)):
            coarser = functional.interpolate(levels[index + 1], levels[index].shape[2:])
            levels[index] = self.top_down[index](levels[index] + coarser)
        for index in range(len(levels) - 1):
            levels[index + 1] = self.bottom_up[index](levels[index + 1] + self.shrink[index](levels[index]))
        return tuple(levels)
