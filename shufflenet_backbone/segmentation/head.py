"""A light decoder: pooled context, then top-down fusion with narrow separable convolutions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from mmengine.registry import MODELS
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.structures import SegDataSample
from torch import Tensor, nn
from torch.nn import functional

from ..backbone import ConvNorm
from ..backbone.layers import BATCH_NORM


@MODELS.register_module()
class LiteHead(BaseDecodeHead):
    """Takes any backbone's maps, finest first, and gives logits at the size of the finest.

    Args:
        loss_stride: Score one label in this many, each way. Full-size logits would cost more to train than
            the whole encoder, and neighbouring labels say nearly the same.
        Others are those of MMSeg's ``BaseDecodeHead``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_index: Sequence[int],
        channels: int = 64,
        loss_stride: int = 2,
        **options: Any,
    ) -> None:
        defaults = dict(dropout_ratio=0, norm_cfg=dict(BATCH_NORM), loss_decode=dict(type="HardPixelLoss"))
        super().__init__(
            list(in_channels),
            channels,
            in_index=list(in_index),
            input_transform="multiple_select",
            **defaults | options,
        )
        self.loss_stride = loss_stride
        layer = partial(ConvNorm, out_channels=channels, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
        self.context = nn.Conv2d(channels, channels, 1)  # no BatchNorm: it would see one value an image
        self.lateral = nn.ModuleList(layer(width) for width in in_channels)
        self.fuse = nn.ModuleList(
            nn.Sequential(layer(channels, kernel_size=3, groups=channels, act_cfg=None), layer(channels))
            for _ in in_channels
        )

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        fused = None
        for level, lateral, fuse in reversed(
            [*zip(self._transform_inputs(inputs), self.lateral, self.fuse, strict=True)]
        ):
            level = lateral(level)
            if fused is None:
                fused = fuse(level + self.context(functional.adaptive_avg_pool2d(level, 1)))
            else:
                fused = fuse(level + self.upsample(fused, level.shape[2:]))
        return self.cls_seg(fused)

    def upsample(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """Resize maps bilinearly to ``size`` (height, width)."""
        return functional.interpolate(maps, size, mode="bilinear", align_corners=self.align_corners)

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: Sequence[SegDataSample]) -> dict[str, Tensor]:
        start, step = self.loss_stride // 2, self.loss_stride
        masks = [sample.gt_sem_seg.data[0, start::step, start::step] for sample in batch_data_samples]
        labels = torch.stack(masks).to(seg_logits.device)
        # Class-major logits: the softmax and the upsampling both vectorise over pixels, not a few classes.
        logits = self.upsample(seg_logits.float().contiguous(), labels.shape[1:])
        losses: dict[str, Tensor] = {}
        for loss in self.loss_decode if isinstance(self.loss_decode, nn.ModuleList) else [self.loss_decode]:
            name = str(loss.loss_name)
            losses[name] = losses.get(name, 0) + loss(logits, labels, ignore_index=self.ignore_index)
        return losses
