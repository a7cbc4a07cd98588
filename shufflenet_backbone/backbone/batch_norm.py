"""Training BatchNorm quickly on narrow channels_last maps on a CPU.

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
    """Whether ``x`` is a real tensor on a CPU. A tracer or a compiler should see the plain layers."""
    return type(x) is Tensor and x.is_cpu and not _is_compiling() and not torch.jit.is_tracing()


def _rows(x: Tensor, run: int) -> Tensor:
    return x.permute(0, 2, 3, 1).reshape(-1, run * x.shape[1])


def _shaped_like(rows: Tensor, x: Tensor) -> Tensor:
    return rows.as_strided_(x.shape, x.stride())


def _scale_and_shift(rows: Tensor, scale: Tensor, shift: Tensor, run: int) -> Tensor:
    """Inference-mode BatchNorm is the one affine op that keeps FP32 factors for a bf16 map."""
    scale, shift = scale.repeat(run), shift.repeat(run)
    identity = torch.zeros_like(scale), torch.ones_like(scale)
    return torch.native_batch_norm(rows, scale, shift, *identity, False, 0.0, 0.0)[0]


class _WideRowBatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, layer: nn.BatchNorm2d, run: int) -> Tensor:
        rows, count = _rows(x, run), x.numel() // x.shape[1]
        unused = weight.new_zeros(2, rows.shape[1])  # FP32 buffers ask for FP32 statistics
        means, variances = torch.batch_norm_update_stats(rows, unused[0], unused[1], 0.0)
        between, mean = torch.var_mean(means.view(run, -1), 0, correction=0)
        variance = variances.view(run, -1).mean(0) + between
        _record(layer, mean, variance * (count / (count - 1)))
        inverse_std = torch.rsqrt(variance + layer.eps)
        scale = weight * inverse_std
        ctx.save_for_backward(x, mean, inverse_std, scale)
        ctx.run = run
        return _shaped_like(_scale_and_shift(rows, scale, bias - mean * scale, run), x)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, Tensor, None, None]:
        x, mean, inverse_std, scale = ctx.saved_tensors
        run, count = ctx.run, x.numel() // x.shape[1]
        rows, grad = _rows(x, run), _rows(grad, run)
        wide_scale = scale.repeat(run)
        _, *sums = torch.ops.aten.native_batch_norm_backward(
            grad, rows, wide_scale, None, None, mean.repeat(run), inverse_std.repeat(run), True, 0.0,
            [False, True, True],
        )  # fmt: skip
        grad_weight, grad_bias = (part.view(run, -1).sum(0) for part in sums)
        slope = grad_weight * inverse_std * scale / -count
        through_statistics = _scale_and_shift(rows, slope, grad_bias * scale / -count - mean * slope, run)
        grad_x = through_statistics.addcmul_(grad, wide_scale.to(grad.dtype))
        return _shaped_like(grad_x, x), grad_weight, grad_bias, None, None


def normalise(layer: nn.Module, x: Tensor) -> Tensor:
    """``layer(x)``, for a real tensor on a CPU. The layer keeps PyTorch's own type, which converters look for."""
    usual = type(layer) is nn.BatchNorm2d and layer.affine and layer.track_running_stats and layer.momentum is not None
    if usual and layer.training and x.numel() >= SMALLEST_MAP:
        run = math.gcd(x.numel() // x.shape[1], PIXELS_PER_ROW)
        if run > 1 and x.is_contiguous(memory_format=torch.channels_last):
            return _WideRowBatchNorm.apply(x, layer.weight, layer.bias, layer, run)
    return layer(x)


def _record(layer: nn.BatchNorm2d, mean: Tensor, variance: Tensor) -> None:
    """Move the running statistics towards one batch's mean and unbiased variance, and count the batch."""
    assert layer.running_mean is not None and layer.running_var is not None and layer.momentum is not None
    assert layer.num_batches_tracked is not None
    layer.running_mean.lerp_(mean, layer.momentum)
    layer.running_var.lerp_(variance, layer.momentum)
    layer.num_batches_tracked += 1
