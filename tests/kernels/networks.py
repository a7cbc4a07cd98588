import random

import torch
from torch import nn

from tests.support import with_statistics


class Calls(nn.Module):
    def __init__(self, function, *arguments):
        super().__init__()
        self.function, self.arguments = function, arguments

    def forward(self, x):
        return self.function(x, *self.arguments)


def random_layers(seed):
    """Three convolutions of any shape, and images for them."""
    choose = random.Random(seed).choice
    channels = first = choose([1, 3, 4, 6, 24])
    layers = []
    for _ in range(3):
        groups = choose([count for count in (1, 1, 2, 3, channels) if channels % count == 0])
        wider = groups * (choose([1, 1, 2]) if groups == channels > 3 else choose(range(1, 40)))
        kernel = choose([(1, 1), (1, 1), (3, 3), (3, 3), (5, 2)])
        conv = nn.Conv2d(
            channels, wider, kernel, choose([1, 1, 2, (1, 3)]), (kernel[0] // 2, kernel[1] // 2), groups=groups
        )
        layers += conv, nn.BatchNorm2d(wider), choose([nn.ReLU(), nn.ReLU6(), nn.Identity(), nn.Hardswish()])
        channels = wider
    images = torch.randn(4, first, choose(range(9, 60)), choose(range(9, 60)))
    return with_statistics(nn.Sequential(*layers), images), images[: choose([1, 4])]
