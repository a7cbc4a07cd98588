"""A path-aggregation neck (Liu et al., arXiv 1803.01534) of separable convolutions."""

from collections.abc import Sequence

from mmengine.registry import MODELS
from torch import Tensor, nn
from torch.nn import functional

from ..backbone.layers import LEAKY_RELU, RELU, ConvNorm


def separable(channels: int, stride: int = 1, leaky: bool = False) -> nn.Module:
    """Build a 5x5 depthwise convolution followed by a pointwise one.

    Args:
        channels: The width of the input and of the output.
        stride: The stride of the depthwise convolution.
        leaky: Whether a leaky ReLU follows each convolution. If not, a plain ReLU follows only the second.
    """
    depthwise_activation = LEAKY_RELU if leaky else None
    pointwise_activation = LEAKY_RELU if leaky else RELU
    return nn.Sequential(
        ConvNorm(channels, channels, kernel_size=5, stride=stride, groups=channels, act_cfg=depthwise_activation),
        ConvNorm(channels, channels, act_cfg=pointwise_activation),
    )


@MODELS.register_module()
class LitePAN(nn.Module):
    """A neck that merges its levels top-down and then bottom-up.

    MMDet's necks concatenate two levels. This one adds them, which the kernels can fuse into the layer before.

    Args:
        in_channels: The width of each of the backbone's maps, finest first. The detector supplies them.
        channels: The width of every output.
    """

    def __init__(self, in_channels: Sequence[int], channels: int = 80) -> None:
        super().__init__()
        merges = range(len(in_channels) - 1)
        self.channels = channels
        self.lateral = nn.ModuleList(ConvNorm(width, channels) for width in in_channels)
        self.top_down = nn.ModuleList(separable(channels) for _ in merges)
        self.shrink = nn.ModuleList(separable(channels, stride=2) for _ in merges)
        self.bottom_up = nn.ModuleList(separable(channels) for _ in merges)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        levels = [lateral(level) for lateral, level in zip(self.lateral, inputs, strict=True)]
        for index in reversed(range(len(levels) - 1)):
            from_coarser = functional.interpolate(levels[index + 1], levels[index].shape[2:])
            levels[index] = self.top_down[index](levels[index] + from_coarser)
        for index in range(len(levels) - 1):
            from_finer = self.shrink[index](levels[index])
            levels[index + 1] = self.bottom_up[index](levels[index + 1] + from_finer)
        return tuple(levels)
