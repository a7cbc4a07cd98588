"""Cross-entropy on the pixels that the model still gets wrong."""

import math
from collections.abc import Sequence

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class HardPixelLoss(nn.Module):
    """Cross-entropy with online hard-example mining.

    Args:
        threshold: A pixel is hard while its true class has a lower probability than this.
        min_share: At least this share of the pixels counts, the hardest first.
        class_weight: The weight of each class. By default, all weigh the same.
        loss_weight: The factor that the loss is multiplied by.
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
        self.least_hard_loss = -math.log(threshold)
        self.min_share = min_share
        self.class_weight = class_weight
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, labels: Tensor, ignore_index: int = 255) -> Tensor:
        """Return the weighted mean loss of the hard pixels.

        Args:
            logits: The prediction, as images x classes x height x width.
            labels: The truth, as images x height x width.
            ignore_index: The label of pixels that never count.
        """
        losses = nn.functional.cross_entropy(logits, labels, ignore_index=ignore_index, reduction="none")
        with torch.no_grad():
            fewest_pixels = math.ceil(losses.numel() * self.min_share)
            hardest_losses = losses.flatten().topk(fewest_pixels, sorted=False).values
            least_counted_loss = hardest_losses.min().clamp(max=self.least_hard_loss)
            is_counted = (losses >= least_counted_loss) & (labels != ignore_index)
            weights = is_counted.float()
            if self.class_weight is not None:
                classes = labels.clamp(max=len(self.class_weight) - 1)  # an ignored pixel's weight is 0 already
                weights *= losses.new_tensor(self.class_weight)[classes]
        return self.loss_weight * (losses * weights).sum() / weights.sum().clamp(min=1e-6)
