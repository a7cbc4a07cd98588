"""MMDet's moving average of the weights, updated for all the tensors in one call."""

import math

import torch
from mmdet.models.layers import ExpMomentumEMA
from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class BatchedExpMomentumEMA(ExpMomentumEMA):
    """Gives the same average as ``ExpMomentumEMA``, which makes two calls for each tensor and takes twice as long.

    Args:
        model: The model to average. ``EMAHook`` supplies it.
        momentum: The share of the newest weights in the average, late in training.
        gamma: That share starts at 1, and decays towards ``momentum`` by a factor of e in this many steps.
        interval: The number of steps between updates.
        device: Where to keep the average. By default, it is beside the model.
        update_buffers: Whether BatchNorm's statistics are averaged too.
    """

    def update_parameters(self, model: nn.Module) -> None:
        """Move the average towards the model's present weights."""
        decay = math.exp(-(1 + int(self.steps)) / self.gamma)
        momentum = (1 - self.momentum) * decay + self.momentum
        self._averages: list[Tensor] = []
        self._sources: list[Tensor] = []
        super().update_parameters(model)  # which calls avg_func for each tensor, if an update is due
        if self._averages:
            torch._foreach_lerp_(tuple(self._averages), tuple(self._sources), momentum)

    def avg_func(self, averaged_param: Tensor, source_param: Tensor, steps: int) -> None:
        """Only note the two tensors, for ``update_parameters`` to average with all the others."""
        self._averages.append(averaged_param)
        self._sources.append(source_param)
