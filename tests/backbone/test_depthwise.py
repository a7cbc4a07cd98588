import random

import pytest
import torch
from torch import nn

from shufflenet_backbone.backbone import depthwise


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(12))
def test_gradients_match_pytorchs_in_fp64(seed, dtype):
    choose = random.Random(seed).choice
    channels = choose([1, 7, 40])
    kernel = choose([3, 5, 5, 7])
    conv = nn.Conv2d(channels, channels, kernel, choose([1, 2]), kernel // 2, groups=channels, bias=False)
    x = torch.randn(3, channels, choose([1, 2, 9, 20]), choose([1, 2, 7, 20]))
    x = x.to(dtype, memory_format=choose([torch.channels_last, torch.contiguous_format])).requires_grad_()
    output = depthwise.convolve(conv, x)
    incoming = torch.randn_like(output)
    gradients = torch.autograd.grad(output, (x, conv.weight), incoming)

    exact_x = x.detach().double().requires_grad_()
    exact_output = conv.double()(exact_x)
    exact_gradients = torch.autograd.grad(exact_output, (exact_x, conv.weight), incoming.double())
    tolerance = 1e-5 if dtype == torch.float32 else 0.02
    for actual, expected in zip((output, *gradients), (exact_output, *exact_gradients), strict=True):
        assert (actual - expected).abs().max() <= tolerance * expected.abs().max()
