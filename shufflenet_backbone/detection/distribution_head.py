"""NanoDet-Plus's head: each side of a box is a distribution over distances (Li et al., arXiv 2006.04388)."""

import torch
from mmdet.models.losses import DistributionFocalLoss
from mmengine import ConfigDict
from mmengine.registry import MODELS
from torch import Tensor

from shufflenet_runtime.results import BoxDistributions

from .anchor_free_head import CellHead
from .anchors import ListedAnchors

STRIDES = (8, 16, 32, 64)


@MODELS.register_module()
class DistributionHead(CellHead):
    """An anchor-free head that predicts how far each side of a box is from the cell's top left corner.

    ``CellHead`` explains the other arguments. The detector supplies ``channels``, ``train_cfg`` and ``test_cfg``.

    Args:
        bins: The number of distances that each side has a logit for. They run from 0 to ``bins - 1`` strides.
    """

    cells_per_side = 1

    def __init__(
        self,
        num_classes: int,
        channels: int,
        train_cfg: ConfigDict,
        test_cfg: ConfigDict,
        depth: int = 2,
        balance: float = 0.0,
        bins: int = 8,
    ) -> None:
        squares = ListedAnchors(STRIDES, [[(stride, stride)] for stride in STRIDES], centred=False)
        code_size = 4 * bins
        super().__init__(num_classes, channels, train_cfg, test_cfg, depth, balance, squares, code_size, leaky=True)
        self.bins = bins
        self.loss_dfl = DistributionFocalLoss(loss_weight=0.25)

    def decoder(self) -> BoxDistributions:
        return BoxDistributions(**self.decoding_settings(), bins=self.bins)

    def boxes_from(self, squares: Tensor, codes: Tensor) -> Tensor:
        origins, strides = self.cells_of(squares)
        # With the bins along the first axis, the softmax vectorises, and is ten times as quick.
        probabilities = codes.view(-1, self.bins).T.contiguous().softmax(dim=0)
        with torch.autocast(codes.device.type, enabled=False):
            expected_bins = torch.arange(self.bins).to(codes) @ probabilities
            distances = expected_bins.view(-1, 4) * strides
        return torch.cat([origins - distances[:, :2], origins + distances[:, 2:]], dim=1)

    def box_losses(self, squares: Tensor, codes: Tensor, true_boxes: Tensor, shares: Tensor) -> dict[str, Tensor]:
        origins, strides = self.cells_of(squares)
        distances = torch.cat([origins - true_boxes[:, :2], true_boxes[:, 2:] - origins], dim=1) / strides
        targets = distances.clamp(0, self.bins - 1.1).flatten()  # each must lie between two bins
        side_weights = shares.repeat_interleave(4)
        distribution_loss = self.loss_dfl(codes.view(-1, self.bins), targets, side_weights, avg_factor=4)
        return super().box_losses(squares, codes, true_boxes, shares) | dict(loss_dfl=distribution_loss)
