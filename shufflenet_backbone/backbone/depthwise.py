"""Depthwise convolution whose gradients stay on oneDNN's quick paths when training on a CPU.

oneDNN has quick code for the filters' gradient only up to three columns, and in bf16 has none for the input's
gradient at stride 2. Its general code takes 10 to 30 times as long.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

WIDEST_QUICK = 3


def has_slow_gradients(conv: nn.Conv2d) -> bool:
    """Whether ``convolve`` trains this layer more quickly than its own forward pass does."""
    depthwise = conv.groups == conv.in_channels == conv.out_channels
    return depthwise and conv.dilation == (1, 1) and (conv.kernel_size[1] > WIDEST_QUICK or conv.stride[0] > 1)


def convolve(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """``conv(x)``, for a square depthwise layer with no bias, padded by half its kernel."""
    return _Depthwise.apply(x, conv.weight.to(x.dtype), conv.stride[0])


class _Depthwise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, filters: Tensor, stride: int) -> Tensor:
        ctx.save_for_backward(x, filters)
        ctx.stride = stride
        with torch.autocast("cpu", enabled=False):
            return functional.conv2d(x, filters, None, stride, filters.shape[3] // 2, groups=len(filters))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, filters = ctx.saved_tensors
        for_input, for_filters, _ = ctx.needs_input_grad
        return (
            _input_gradient(grad, x, filters, ctx.stride) if for_input else None,
            _filter_gradient(grad, x, filters, ctx.stride) if for_filters else None,
            None,
        )


def _input_gradient(grad: Tensor, x: Tensor, filters: Tensor, stride: int) -> Tensor:
    if stride > 1 and x.dtype == torch.bfloat16:
        return _input_gradient(grad.float(), x.float(), filters.float(), stride).bfloat16()
    half = filters.shape[3] // 2
    return _gradients(grad, x, filters, stride, (half, half), of_input=True)


def _filter_gradient(grad: Tensor, x: Tensor, filters: Tensor, stride: int) -> Tensor:
    """A strip of the filters' columns at a time, each from the input shifted to lie under it."""
    if x.dtype == torch.bfloat16 and min(x.shape[2:]) < filters.shape[3]:
        # On a map smaller than the filter, PyTorch's bf16 result can depend on what its memory last held.
        return _filter_gradient(grad.float(), x.float(), filters.float(), stride).bfloat16()
    half = filters.shape[3] // 2
    if not WIDEST_QUICK < filters.shape[3] <= x.shape[3]:
        return _gradients(grad, x, filters, stride, (half, half), of_input=False)
    strips = []
    for number, strip in enumerate(filters.split(WIDEST_QUICK, 3)):
        left = half - number * WIDEST_QUICK
        shifted = functional.pad(x, (left, strip.shape[3] - 1 - left))
        strips.append(_gradients(grad, shifted, strip.contiguous(), stride, (half, 0), of_input=False))
    return torch.cat(strips, 3)


def _gradients(grad: Tensor, x: Tensor, filters: Tensor, stride: int, pad: tuple[int, int], of_input: bool) -> Tensor:
    wanted = [of_input, not of_input, False]
    geometry = [stride, stride], pad, [1, 1], False, [0, 0], len(filters)
    return torch.ops.aten.convolution_backward(grad, x, filters, None, *geometry, wanted)[wanted.index(True)]
