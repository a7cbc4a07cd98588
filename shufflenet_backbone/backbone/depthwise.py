"""Keeps a depthwise convolution's gradients on oneDNN's quick paths when training on a CPU.

oneDNN has quick code for the filters' gradient only up to three columns, and in bf16 has none for the input's
gradient at stride 2. Its general code takes 10 to 30 times as long.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn import functional

WIDEST_QUICK = 3  # columns of a filter


def has_slow_gradients(conv: nn.Conv2d) -> bool:
    """Return whether ``convolve`` trains this layer more quickly than its own forward pass does."""
    is_depthwise = conv.groups == conv.in_channels == conv.out_channels
    is_wide_or_strided = conv.kernel_size[1] > WIDEST_QUICK or conv.stride[0] > 1
    return is_depthwise and conv.dilation == (1, 1) and is_wide_or_strided


def convolve(conv: nn.Conv2d, x: Tensor) -> Tensor:
    """Return ``conv(x)``. The layer must be square and depthwise, have no bias, and pad by half its kernel."""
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
        needs_grad_x, needs_grad_filters, _ = ctx.needs_input_grad
        grad_x = _input_gradient(grad, x, filters, ctx.stride) if needs_grad_x else None
        grad_filters = _filter_gradient(grad, x, filters, ctx.stride) if needs_grad_filters else None
        return grad_x, grad_filters, None


def _input_gradient(grad: Tensor, x: Tensor, filters: Tensor, stride: int) -> Tensor:
    if stride > 1 and x.dtype == torch.bfloat16:
        return _input_gradient(grad.float(), x.float(), filters.float(), stride).bfloat16()
    padding = filters.shape[3] // 2
    return _stock_gradient(grad, x, filters, stride, (padding, padding), of_input=True)


def _filter_gradient(grad: Tensor, x: Tensor, filters: Tensor, stride: int) -> Tensor:
    """Compute the gradient for a few of the filters' columns at a time, from the input shifted to lie under them."""
    side = filters.shape[3]
    if x.dtype == torch.bfloat16 and min(x.shape[2:]) < side:
        # On a map smaller than the filter, PyTorch's bf16 result can depend on what its memory last held.
        return _filter_gradient(grad.float(), x.float(), filters.float(), stride).bfloat16()
    padding = side // 2
    if side <= WIDEST_QUICK or side > x.shape[3]:
        return _stock_gradient(grad, x, filters, stride, (padding, padding), of_input=False)

    strip_gradients = []
    for number, strip in enumerate(filters.split(WIDEST_QUICK, 3)):
        left = padding - number * WIDEST_QUICK  # negative padding crops
        right = strip.shape[3] - 1 - left
        shifted = functional.pad(x, (left, right))
        strip_gradients.append(_stock_gradient(grad, shifted, strip.contiguous(), stride, (padding, 0), of_input=False))
    return torch.cat(strip_gradients, 3)


def _stock_gradient(
    grad: Tensor, x: Tensor, filters: Tensor, stride: int, padding: tuple[int, int], of_input: bool
) -> Tensor:
    """Return PyTorch's own gradient for the input, or else for the filters."""
    grad_x, grad_filters, _ = torch.ops.aten.convolution_backward(
        grad,
        x,
        filters,
        bias_sizes=None,
        stride=[stride, stride],
        padding=padding,
        dilation=[1, 1],
        transposed=False,
        output_padding=[0, 0],
        groups=len(filters),
        output_mask=[of_input, not of_input, False],
    )
    return grad_x if of_input else grad_filters
