"""Cross-entropy on the pixels that the model still gets wrong."""

import math
from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class HardPixelLoss(nn.Module):
    """Online hard-example mining.

    Args:
        threshold: A pixel is hard while its true class has a lower probability than this.
        min_share: At least this share of the pixels counts, the hardest first.
        class_weight: The weight of each class.
    """

    loss_name = "loss_ce"

    def __init__(
        self,
        threshold: float = 0.7,
        min_share: float = 1 / 16,
        class_weight: Sequence[float] | None = None,
        loss_weight: float = 1.0,
    ) -> None:
        super().__init__()
        self.hard_loss, self.min_share, self.loss_weight = -math.log(threshold), min_share, loss_weight
        self.class_weight = class_weight

    def forward(self, logits: Tensor, labels: Tensor, ignore_index: int = 255) -> Tensor:
        losses = nn.functional.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="none")
        with torch.no_grad():
            hardest = losses.flatten().topk(math.ceil(losses.numel() * self.min_share), sorted=False).values
            weights = ((losses >= hardest.min().clamp(max=self.hard_loss)) & (labels != ignore_index)).float()
            if self.class_weight is not None:
                weights *= losses.new_tensor(self.class_weight)[labels.clamp(max=len(self.class_weight) - 1)]
        return self.loss_weight * (losses * weights).sum() / weights.sum().clamp(1e-6)
