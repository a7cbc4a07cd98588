"""MMDet's moving average of the weights, for all the tensors in one call."""

import math

import torch
from mmdet.models.layers import ExpMomentumEMA
from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class BatchedExpMomentumEMA(ExpMomentumEMA):
    """MMDet's makes two calls for each tensor, and takes twice as long even on a CPU."""

    def update_parameters(self, model: nn.Module) -> None:
        self._pairs: list[tuple[Tensor, Tensor]] = []
        momentum = (1 - self.momentum) * math.exp(-(1 + int(self.steps)) / self.gamma) + self.momentum
        super().update_parameters(model)
        if self._pairs:
            averages, sources = zip(*self._pairs, strict=True)
            torch._foreach_lerp_(averages, sources, momentum)

    def avg_func(self, averaged_param: Tensor, source_param: Tensor, steps: int) -> None:
        self._pairs.append((averaged_param, source_param))
