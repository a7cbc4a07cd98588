import pytest
import torch

from shufflenet_backbone.backbone.batch_norm import normalise
from tests.support import assert_near


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 2e-2)])
@pytest.mark.parametrize("shape", [(4, 24, 40, 40), (2, 50, 37, 41), (3, 201, 16, 15)])
def test_it_equals_pytorchs_in_double_precision(shape, dtype, tolerance):
    ours = torch.nn.BatchNorm2d(shape[1])
    theirs = torch.nn.BatchNorm2d(shape[1]).double()
    torch.nn.init.normal_(ours.weight)
    torch.nn.init.normal_(ours.bias)
    theirs.load_state_dict(ours.state_dict())
    x = (torch.randn(shape) * 2 + 3).to(dtype, memory_format=torch.channels_last)
    upstream = torch.randn(shape).to(dtype)
    results = []
    for layer, maps in ((ours, x.requires_grad_()), (theirs, x.double())):
        output = normalise(layer, maps) if layer is ours else layer(maps)
        assert ("WideRow" in output.grad_fn.name()) == (layer is ours)
        gradients = torch.autograd.grad(output.relu_(), [maps, layer.weight, layer.bias], upstream.to(maps.dtype))
        results.append([tensor.double() for tensor in (output, *gradients, *layer.buffers())])
    assert_near(*results, tolerance)
