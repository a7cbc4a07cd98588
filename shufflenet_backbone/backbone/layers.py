"""The small layers that units are made of. They are built from MMCV-style dicts, without needing MMCV."""

from collections.abc import Mapping
from typing import Any, cast

import torch
from mmengine.dist import all_reduce
from torch import Tensor, nn

from ..errors import check_choice
from . import depthwise
from .batch_norm import is_eager_on_cpu, normalise

LayerConfig = Mapping[str, Any]

BATCH_NORM: LayerConfig = {"type": "BN"}
RELU: LayerConfig = {"type": "ReLU"}
LEAKY_RELU: LayerConfig = {"type": "LeakyReLU", "negative_slope": 0.1}  # NanoDet's
# A published file may have folded a BatchNorm into its convolution. Its ``num_batches_tracked`` is then set to this.
FOLDED = -1

_BATCH_NORMS = {"BN": nn.BatchNorm2d, "BN2d": nn.BatchNorm2d, "SyncBN": nn.SyncBatchNorm}
_ACTIVATIONS = {
    "ReLU": nn.ReLU,
    "ReLU6": nn.ReLU6,
    "LeakyReLU": nn.LeakyReLU,
    "PReLU": nn.PReLU,
    "ELU": nn.ELU,
    "GELU": nn.GELU,
    "HSwish": nn.Hardswish,
    "SiLU": nn.SiLU,
    "Swish": nn.SiLU,
}


def build_norm(config: LayerConfig, channels: int) -> nn.Module:
    """Build the BN, SyncBN or GN layer that a ``norm_cfg`` describes. GN's ``num_groups`` is an upper limit."""
    options = dict(config)
    kind = options.pop("type", None)
    trainable = options.pop("requires_grad", True)
    check_choice("norm_cfg's type", kind, [*_BATCH_NORMS, "GN"])
    if kind != "GN":
        return _BATCH_NORMS[kind](channels, **options).requires_grad_(trainable)
    # Widths such as 50 and 58 rule out one group count for every layer.
    most_groups = options.pop("num_groups", 32)
    groups = max(count for count in range(1, most_groups + 1) if channels % count == 0)
    return nn.GroupNorm(groups, channels, **options).requires_grad_(trainable)


def build_activation(config: LayerConfig | None) -> nn.Module:
    """Build the layer that an ``act_cfg`` describes, in place by default where it can be. None gives the identity."""
    if config is None:
        return nn.Identity()
    options = dict(config)
    kind = options.pop("type", None)
    check_choice("act_cfg's type", kind, _ACTIVATIONS)
    if kind not in ("PReLU", "GELU"):
        options.setdefault("inplace", True)
    return _ACTIVATIONS[kind](**options)


class ConvNorm(nn.Module):
    """A convolution, then normalisation, then an activation. An odd kernel keeps the map's size at stride 1.

    Args:
        in_channels: The number of channels that it reads.
        out_channels: The number of channels that it writes.
        kernel_size: The side of the square kernel.
        stride: The convolution's stride.
        groups: The convolution's number of groups.
        norm_cfg: The normalisation, as for ``build_norm``.
        act_cfg: The activation, as for ``build_activation``.
        dilation: The convolution's dilation.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: int = 1,
        stride: int = 1,
        groups: int = 1,
        norm_cfg: LayerConfig = BATCH_NORM,
        act_cfg: LayerConfig | None = RELU,
        dilation: int = 1,
    ) -> None:
        super().__init__()
        padding = kernel_size // 2 * dilation
        self.conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias=False)
        self.norm = build_norm(norm_cfg, out_channels)
        self.act = build_activation(act_cfg)
        self._slow_gradients = depthwise.has_slow_gradients(self.conv)
        self._grouped_pointwise = kernel_size == 1 and stride == 1 and groups > 1
        self._folded = False

    def _load_from_state_dict(self, state: Mapping[str, Tensor], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state, prefix, *args)
        batch_count = state.get(f"{prefix}norm.num_batches_tracked")
        if batch_count is not None:
            self._folded = bool(batch_count == FOLDED)

    @torch.no_grad()
    def _unfold(self, x: Tensor) -> None:
        """Give the norm this batch's statistics, and the scale and bias that undo them. The function stays the same.

        Otherwise training would standardise every channel, and so discard the scales that were learnt.
        """
        weight = self.conv.weight
        norm = cast(nn.BatchNorm2d, self.norm)
        assert norm.running_mean is not None and norm.running_var is not None and norm.num_batches_tracked is not None
        lengths = weight.flatten(1).norm(dim=1).clamp(1e-6)
        weight /= lengths.view(-1, 1, 1, 1)  # so that one learning rate suits every filter
        with torch.autocast(x.device.type, enabled=False):
            moments = torch.stack(torch.var_mean(self.conv(x.float()), (0, 2, 3), correction=0))
        all_reduce(moments, "mean")
        variance, mean = moments

        scales = norm.weight / (norm.running_var + norm.eps).sqrt()
        norm.bias.add_(scales * (mean * lengths - norm.running_mean))
        norm.weight.copy_(scales * lengths * (variance + norm.eps).sqrt())
        norm.running_mean.copy_(mean)
        norm.running_var.copy_(variance)
        norm.num_batches_tracked.zero_()
        self._folded = False

    def forward(self, x: Tensor) -> Tensor:
        if not torch.jit.is_scripting() and self.training and isinstance(x, Tensor):  # tracers get the plain layers
            return self.act(self._conv_norm_in_training(x))
        return self.act(self.norm(self.conv(x)))

    def _conv_norm_in_training(self, x: Tensor) -> Tensor:
        """Return ``norm(conv(x))``, by whichever way trains most quickly on this device."""
        if self._folded:
            self._unfold(x)
        if is_eager_on_cpu(x):
            convolved = depthwise.convolve(self.conv, x) if self._slow_gradients else self.conv(x)
            return normalise(self.norm, convolved)
        if self._grouped_pointwise and x.is_cuda:
            # cuDNN is so slow on narrow groups that one dense layer, with zeros between them, halves a step's time.
            blocks = self.conv.weight.flatten(1).chunk(self.conv.groups)
            dense_weight = torch.block_diag(*blocks)[..., None, None]
            return self.norm(nn.functional.conv2d(x, dense_weight))
        return self.norm(self.conv(x))


class DilatedAverage(nn.Module):
    """Does 3x3 average pooling as a convolution, because PyTorch's own pooling cannot be dilated."""

    ninths: Tensor

    def __init__(self, channels: int, stride: int, dilation: int) -> None:
        super().__init__()
        self.channels = channels
        self.stride = stride
        self.dilation = dilation
        self.register_buffer("ninths", torch.full((channels, 1, 3, 3), 1 / 9), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return torch.conv2d(
            x, self.ninths, stride=self.stride, padding=self.dilation, dilation=self.dilation, groups=self.channels
        )


class SqueezeExcite(nn.Module):
    """Scales each channel by a gate computed from the whole map (Hu et al., arXiv 1709.01507)."""

    def __init__(self, channels: int, reduction: int = 16) -> None:
        super().__init__()
        hidden = max(channels // reduction, 4)
        self.squeeze = nn.Conv2d(channels, hidden, 1)
        self.excite = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        pooled = nn.functional.adaptive_avg_pool2d(x, 1)
        hidden = torch.relu(self.squeeze(pooled))
        return x * torch.sigmoid(self.excite(hidden))


class InputOffset(nn.Module):
    """Adds a saved constant to each colour. It costs nothing while that is zero, as it is by default.

    Weights trained on raw pixels saw black beyond the border, not the mean colour. A scale and a
    channel order fold into the first convolution, but the offset must be added before its padding.
    """

    offset: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.active = False
        self.register_buffer("offset", torch.zeros(channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.offset if self.active else x

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self.active = bool(self.offset.any())
