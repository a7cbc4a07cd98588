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
    """Distances are from a cell's top left corner, in strides. A side can be at most ``bins - 1`` of them away."""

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
        super().__init__(num_classes, channels, train_cfg, test_cfg, depth, balance, squares, 4 * bins, leaky=True)
        self.bins, self.loss_dfl = bins, DistributionFocalLoss(loss_weight=0.25)

    def decoder(self) -> BoxDistributions:
        return BoxDistributions(**self.decoding_settings(), bins=self.bins)

    def boxes_from(self, squares: Tensor, codes: Tensor) -> Tensor:
        origins, strides = self.cells_of(squares)
        chances = codes.view(-1, self.bins).T.contiguous().softmax(0)  # ten times as quick as along eight values
        with torch.autocast(codes.device.type, enabled=False):
            distances = (torch.arange(self.bins).to(codes) @ chances).view(-1, 4) * strides
        return torch.cat([origins - distances[:, :2], origins + distances[:, 2:]], 1)

    def box_losses(self, squares: Tensor, codes: Tensor, truths: Tensor, shares: Tensor) -> dict[str, Tensor]:
        origins, strides = self.cells_of(squares)
        distances = torch.cat([origins - truths[:, :2], truths[:, 2:] - origins], 1) / strides
        within_reach = distances.clamp(0, self.bins - 1.1).flatten()  # each must lie between two bins
        spread = self.loss_dfl(codes.view(-1, self.bins), within_reach, shares.repeat_interleave(4), 4)
        return super().box_losses(squares, codes, truths, shares) | dict(loss_dfl=spread)
