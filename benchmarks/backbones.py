"""The backbones and the shapes of batch that the latency benchmarks share."""

from typing import NamedTuple

import torch
from mmpretrain.models import ShuffleNetV1, ShuffleNetV2

from shufflenet_backbone import ShuffleNet
from shufflenet_backbone.weights.published import convert

V2 = None  # ShuffleNet V2 has no number of groups


class Case(NamedTuple):
    """A ShuffleNet, and the shape of the batch that it is given."""

    groups: int | None
    widen_factor: float
    batch: int
    height: int
    width: int

    @property
    def name(self) -> str:
        """The case's name in tables, such as ``V1 g=2 1x, 1x320x320``."""
        architecture = "V2" if self.groups is V2 else f"V1 g={self.groups}"
        return f"{architecture} {self.widen_factor:g}x, {self.batch}x{self.height}x{self.width}"

    def build_pair(self) -> tuple[torch.nn.Module, torch.nn.Module]:
        """Return mmpretrain's backbone and ours, with the same random weights and outputs at strides 8, 16 and 32."""
        if self.groups is V2:
            stock = ShuffleNetV2(widen_factor=self.widen_factor, out_indices=(0, 1, 2))
            del stock.layers[3:]  # the wide layer before the classifier
        else:
            stock = ShuffleNetV1(groups=self.groups, widen_factor=self.widen_factor, out_indices=(0, 1, 2))
        fit_statistics(stock, torch.randn(4, 3, 128, 128))
        stock.eval()

        if self.groups is V2:
            ours = ShuffleNet("v2", widen_factor=self.widen_factor)
        else:
            ours = ShuffleNet("v1", self.groups, self.widen_factor)
        model = torch.nn.ModuleDict(dict(backbone=ours))  # the converted keys start with "backbone."
        model.load_state_dict(convert(stock.state_dict()))
        return stock, ours.eval()

    def random_batch(self) -> torch.Tensor:
        """Return a batch of this case's shape."""
        return torch.randn(self.batch, 3, self.height, self.width)


CASES = [
    Case(2, 1.0, batch=1, height=320, width=320),
    Case(3, 1.0, batch=1, height=224, width=224),
    Case(8, 1.0, batch=1, height=224, width=224),
    Case(V2, 1.0, batch=1, height=224, width=224),
    Case(1, 1.0, batch=1, height=96, width=96),
    Case(4, 1.0, batch=1, height=225, width=301),
    Case(3, 0.5, batch=8, height=160, width=160),
    Case(3, 2.0, batch=1, height=417, width=417),
    Case(1, 0.5, batch=1, height=480, width=640),
    Case(V2, 0.5, batch=1, height=96, width=96),
    Case(V2, 1.5, batch=8, height=127, width=193),
    Case(V2, 1.0, batch=1, height=512, width=1024),
    Case(2, 1.0, batch=1, height=1024, width=2048),
]


@torch.no_grad()
def fit_statistics(network: torch.nn.Module, images: torch.Tensor) -> None:
    """Give a random network real BatchNorm statistics, which keep its values in a realistic range.

    Args:
        network: A network in training mode.
        images: The batch to take the statistics from.
    """
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    network(images)
