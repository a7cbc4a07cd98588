"""Trains BatchNorm quickly on narrow channels_last maps on a CPU.

PyTorch's kernel works a pixel at a time. With a few dozen channels most of that is loop tail, and its
threads' running sums share cache lines. Viewing a run of pixels as one wide row removes both costs.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

PIXELS_PER_ROW = 16
SMALLEST_MAP = 1 << 17  # elements; under this the extra calls cost more than they save

_is_compiling = getattr(torch.compiler, "is_compiling", lambda: False)  # absent from PyTorch 2.1


def is_eager_on_cpu(x: Tensor) -> bool:
    """Return whether ``x`` is a real tensor on a CPU. A tracer or a compiler should see the plain layers."""
    return type(x) is Tensor and x.is_cpu and not _is_compiling() and not torch.jit.is_tracing()


def normalise(layer: nn.Module, x: Tensor) -> Tensor:
    """Return ``layer(x)`` for a real tensor on a CPU, by the quicker way where that applies.

    This is a function so that the layer keeps PyTorch's own type, which converters look for.
    """
    if _is_plain_batch_norm(layer) and layer.training and x.numel() >= SMALLEST_MAP:
        pixels_per_row = math.gcd(_pixel_count(x), PIXELS_PER_ROW)
        if pixels_per_row > 1 and x.is_contiguous(memory_format=torch.channels_last):
            return _WideRowBatchNorm.apply(x, layer.weight, layer.bias, layer, pixels_per_row)
    return layer(x)


def _is_plain_batch_norm(layer: nn.Module) -> bool:
    return type(layer) is nn.BatchNorm2d and layer.affine and layer.track_running_stats and layer.momentum is not None


class _WideRowBatchNorm(torch.autograd.Function):
    """Treats each channel of each of a row's pixels as a channel of its own, then pools their statistics."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: nn.BatchNorm2d, pixels_per_row: int
    ) -> Tensor:
        rows = _as_rows(x, pixels_per_row)
        unused = weight.new_zeros(2, rows.shape[1])  # FP32 buffers ask for FP32 statistics
        column_means, column_variances = torch.batch_norm_update_stats(rows, unused[0], unused[1], 0.0)
        # A channel's variance is that within its columns, plus that between their means.
        variance_between, mean = torch.var_mean(column_means.view(pixels_per_row, -1), 0, correction=0)
        variance = column_variances.view(pixels_per_row, -1).mean(0) + variance_between
        count = _pixel_count(x)
        _update_running_statistics(layer, mean, variance * (count / (count - 1)))

        inverse_std = torch.rsqrt(variance + layer.eps)
        scale = weight * inverse_std
        ctx.save_for_backward(x, mean, inverse_std, scale)
        ctx.pixels_per_row = pixels_per_row
        return _shaped_like(_scale_and_shift(rows, scale, bias - mean * scale, pixels_per_row), x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, mean, inverse_std, scale = ctx.saved_tensors
        pixels_per_row = ctx.pixels_per_row
        rows = _as_rows(x, pixels_per_row)
        grad_rows = _as_rows(grad, pixels_per_row)
        column_scales = scale.repeat(pixels_per_row)
        _, column_grad_weight, column_grad_bias = torch.ops.aten.native_batch_norm_backward(
            grad_rows,
            rows,
            weight=column_scales,
            running_mean=None,
            running_var=None,
            save_mean=mean.repeat(pixels_per_row),
            save_invstd=inverse_std.repeat(pixels_per_row),
            train=True,
            eps=0.0,
            output_mask=[False, True, True],
        )
        grad_weight = column_grad_weight.view(pixels_per_row, -1).sum(0)
        grad_bias = column_grad_bias.view(pixels_per_row, -1).sum(0)

        # The input's gradient has a direct part, and a part through the batch's statistics that is affine in x.
        count = _pixel_count(x)
        slope = grad_weight * inverse_std * scale / -count
        intercept = grad_bias * scale / -count - mean * slope
        through_statistics = _scale_and_shift(rows, slope, intercept, pixels_per_row)
        grad_x = through_statistics.addcmul_(grad_rows, column_scales.to(grad_rows.dtype))
        return _shaped_like(grad_x, x), grad_weight, grad_bias, None, None


def _pixel_count(x: Tensor) -> int:
    return x.numel() // x.shape[1]


def _as_rows(x: Tensor, pixels_per_row: int) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, pixels_per_row * x.shape[1])


def _shaped_like(rows: Tensor, x: Tensor) -> Tensor:
    return rows.as_strided_(x.shape, x.stride())


def _scale_and_shift(rows: Tensor, scale: Tensor, shift: Tensor, pixels_per_row: int) -> Tensor:
    """Return ``rows * scale + shift``, by BatchNorm: no other affine op keeps FP32 factors for a bf16 map."""
    scale = scale.repeat(pixels_per_row)
    shift = shift.repeat(pixels_per_row)
    mean = torch.zeros_like(scale)
    variance = torch.ones_like(scale)
    return torch.native_batch_norm(rows, scale, shift, mean, variance, training=False, momentum=0.0, eps=0.0)[0]


def _update_running_statistics(layer: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> None:
    """Move the running statistics towards one batch's mean and unbiased variance, and count the batch."""
    assert layer.running_mean is not None and layer.running_var is not None and layer.momentum is not None
    assert layer.num_batches_tracked is not None
    layer.running_mean.lerp_(mean, layer.momentum)
    layer.running_var.lerp_(variance, layer.momentum)
    layer.num_batches_tracked += 1
