"""NanoDet-Plus's head: each side of a box is a distribution over distances (Li et al., arXiv 2006.04388)."""

import torch
from mmdet.models.losses import DistributionFocalLoss
from mmengine import ConfigDict
from mmengine.registry import MODELS
from torch import Tensor

from shufflenet_runtime.boxes import BoxDistributions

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
        origins, strides = _origins_and_strides(squares)
        with torch.autocast(codes.device.type, enabled=False):
            distances = codes.view(-1, 4, self.bins).softmax(2) @ torch.arange(self.bins).to(codes) * strides
        return torch.cat([origins - distances[:, :2], origins + distances[:, 2:]], 1)

    def coding_losses(self, squares: Tensor, codes: Tensor, boxes: Tensor, shares: Tensor) -> dict[str, Tensor]:
        origins, strides = _origins_and_strides(squares)
        distances = torch.cat([origins - boxes[:, :2], boxes[:, 2:] - origins], 1) / strides
        within_reach = distances.clamp(0, self.bins - 1.1).flatten()  # each must lie between two bins
        return dict(loss_dfl=self.loss_dfl(codes.view(-1, self.bins), within_reach, shares.repeat_interleave(4), 4))


def _origins_and_strides(squares: Tensor) -> tuple[Tensor, Tensor]:
    return (squares[:, :2] + squares[:, 2:]) / 2, squares[:, 2:3] - squares[:, :1]
