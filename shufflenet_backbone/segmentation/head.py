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
    """A segmentation head that takes any backbone's maps, and gives logits at the size of the finest.

    Args:
        in_channels: The width of each map that it takes, finest first. ``LiteSegmentor`` supplies them.
        in_index: Which of the backbone's outputs those maps are.
        channels: The width of the head's own layers.
        loss_stride: The loss takes one label in this many, each way. Full-size logits would cost more to train than
            the whole encoder, and neighbouring labels say nearly the same.
        **options: The other arguments of MMSeg's ``BaseDecodeHead``, such as ``num_classes`` and ``loss_decode``.
    """

    def __init__(
        self,
        in_channels: Sequence[int],
        in_index: Sequence[int],
        channels: int = 64,
        loss_stride: int = 2,
        **options: Any,
    ) -> None:
        options.setdefault("dropout_ratio", 0)
        options.setdefault("norm_cfg", dict(BATCH_NORM))
        options.setdefault("loss_decode", dict(type="HardPixelLoss"))
        super().__init__(
            list(in_channels), channels, in_index=list(in_index), input_transform="multiple_select", **options
        )
        self.loss_stride = loss_stride

        conv_norm = partial(ConvNorm, out_channels=channels, norm_cfg=self.norm_cfg, act_cfg=self.act_cfg)
        self.context = nn.Conv2d(channels, channels, 1)  # it has no BatchNorm, which would see one value an image
        self.lateral = nn.ModuleList(conv_norm(width) for width in in_channels)
        self.fuse = nn.ModuleList()
        for _ in in_channels:
            depthwise = conv_norm(channels, kernel_size=3, groups=channels, act_cfg=None)
            pointwise = conv_norm(channels)
            self.fuse.append(nn.Sequential(depthwise, pointwise))

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        levels = list(zip(self._transform_inputs(inputs), self.lateral, self.fuse, strict=True))
        fused = None
        for backbone_map, lateral, fuse in reversed(levels):
            level = lateral(backbone_map)
            if fused is None:  # nothing is coarser than this level but the whole image
                context = self.context(functional.adaptive_avg_pool2d(level, 1))
            else:
                context = self.upsample(fused, level.shape[2:])
            fused = fuse(level + context)
        return self.cls_seg(fused)

    def upsample(self, maps: Tensor, size: Sequence[int]) -> Tensor:
        """Resize maps bilinearly.

        Args:
            maps: A batch, as images x channels x height x width.
            size: The new height and width.
        """
        return functional.interpolate(maps, size, mode="bilinear", align_corners=self.align_corners)

    def loss_by_feat(self, seg_logits: Tensor, batch_data_samples: Sequence[SegDataSample]) -> dict[str, Tensor]:
        """Return the losses of a batch, by name. The arguments are those of MMSeg's heads."""
        sampled = slice(self.loss_stride // 2, None, self.loss_stride)
        masks = [sample.gt_sem_seg.data[0, sampled, sampled] for sample in batch_data_samples]
        labels = torch.stack(masks).to(seg_logits.device)
        # With the classes first in memory, the softmax and the upsampling vectorise over pixels, not a few classes.
        logits = self.upsample(seg_logits.float().contiguous(), labels.shape[1:])

        loss_modules = self.loss_decode if isinstance(self.loss_decode, nn.ModuleList) else [self.loss_decode]
        losses: dict[str, Tensor] = {}
        for loss_module in loss_modules:
            name = str(loss_module.loss_name)
            loss = loss_module(logits, labels, ignore_index=self.ignore_index)
            losses[name] = losses.get(name, 0) + loss
        return losses
