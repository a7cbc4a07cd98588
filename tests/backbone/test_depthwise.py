import random

import pytest
import torch
from torch import nn

from shufflenet_backbone.backbone import depthwise


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("seed", range(12))
def test_gradients_match_pytorchs_in_fp64(seed, dtype):
    choose = random.Random(seed).choice
    channels, kernel = choose([1, 7, 40]), choose([3, 5, 5, 7])
    conv = nn.Conv2d(channels, channels, kernel, choose([1, 2]), kernel // 2, groups=channels, bias=False)
    x = torch.randn(3, channels, choose([1, 2, 9, 20]), choose([1, 2, 7, 20]))
    x = x.to(dtype, memory_format=choose([torch.channels_last, torch.contiguous_format])).requires_grad_()
    found = depthwise.convolve(conv, x)
    incoming = torch.randn_like(found)
    found = found, *torch.autograd.grad(found, (x, conv.weight), incoming)
    exact = conv.double()(wide := x.detach().double().requires_grad_())
    for ours, wanted in zip(
        found, (exact, *torch.autograd.grad(exact, (wide, conv.weight), incoming.double())), strict=True
    ):
        assert (ours - wanted).abs().max() <= (1e-5 if dtype == torch.float32 else 0.02) * wanted.abs().max()
