"""The two detectors. Each takes the widths of its neck and head from its backbone."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models import BaseDetector, SingleStageDetector
from mmdet.models.utils import unpack_gt_instances
from mmdet.structures import DetDataSample
from mmengine.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import AnchoredBoxes

from ..backbone.network import HALVING, STRIDES, InitConfig
from ..errors import InputError
from ..tasks.pixel_model import Normalize, PixelModel

_LAST_STAGE = 3


class PixelDetector(PixelModel, SingleStageDetector):
    """What our detectors share. A subclass builds ``backbone``, ``neck``, and an ``AnchoredHead`` as ``bbox_head``.

    Args:
        backbone: The backbone's config, which says whether the input is grey or in colour.
        train_cfg: The head's settings for training.
        test_cfg: The head's settings for decoding: ``score_thr``, ``nms_pre``, ``nms`` and ``max_per_img``.
        data_preprocessor: The config of what makes a batch of samples. By default it is ``StackPixels``.
        init_cfg: MMEngine's config of how the weights start.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: InitConfig = None,
    ) -> None:
        if tuple(backbone.get("strides", HALVING)) != HALVING:
            raise InputError(f"{type(self).__name__} places its boxes by the usual strides, so they cannot be changed")
        # SingleStageDetector's own constructor would build the parts before their widths are known.
        BaseDetector.__init__(self, data_preprocessor or dict(type="StackPixels"), init_cfg)
        self.train_cfg = train_cfg
        self.test_cfg = test_cfg
        self.normalize = Normalize(backbone)

    def extract_feat(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return super().extract_feat(self.normalize(pixels))

    def network(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return self.bbox_head(self.extract_feat(pixels))

    def loss_of(self, scores: tuple[list[Tensor], list[Tensor]], samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        logits, codes = scores
        truths, crowds, metas = unpack_gt_instances(samples)
        return self.bbox_head.loss_by_feat(logits, codes, truths, metas, crowds)

    def decoder(self) -> AnchoredBoxes:
        return self.bbox_head.decoder()

    def output_names(self) -> tuple[str, ...]:
        levels = range(self.bbox_head.prior_generator.num_levels)
        score_names = [f"scores_{level}" for level in levels]
        box_names = [f"boxes_{level}" for level in levels]
        return (*score_names, *box_names)

    def predict(self, pixels: Tensor, samples: list[DetDataSample], rescale: bool = True) -> list[DetDataSample]:
        """Give each sample its detections as ``pred_instances``, and return the samples.

        Args:
            pixels: A batch of 8-bit RGB images.
            samples: A data sample for each image.
            rescale: Whether the boxes are in the pixels of the original image. If not, they are in those of the input.
        """
        tiled = samples[0].get("tiled")
        if tiled:
            tiling, resizing = tiled
            results = self.tiled_results(pixels, tiling, resizing)
        elif rescale:
            original_sizes = [Size.of_shape(sample.ori_shape) for sample in samples]
            unpadded_sizes = [Size.of_shape(sample.img_shape) if "img_shape" in sample else None for sample in samples]
            results = self.results(pixels, original_sizes, unpadded_sizes)
        else:
            input_size = Size.of_shape(pixels.shape[2:])
            results = self.results(pixels, [input_size] * len(samples))

        for sample, detections in zip(samples, results, strict=True):
            boxes, scores, labels = map(torch.tensor, detections)
            sample.pred_instances = InstanceData(bboxes=boxes, scores=scores, labels=labels)
        return samples


@MODELS.register_module()
class SSDLite(PixelDetector):
    """SSD with separable convolutions.

    The strides of the anchors choose the levels. Those up to 32 come from the backbone, and the neck adds one layer
    for each that is larger.

    Args:
        backbone: The config of any backbone that takes ShuffleNet's ``out_indices`` and reports ``out_channels``.
        neck: The config of MMDet's ``SSDNeck``, with ``extra_channels`` in place of its widths, strides and paddings.
        bbox_head: The config of an ``SSDLiteHead``, without ``in_channels``.
        **options: The ``train_cfg``, ``test_cfg``, ``data_preprocessor`` and ``init_cfg`` of ``PixelDetector``.
    """

    def __init__(
        self, backbone: Mapping[str, Any], neck: Mapping[str, Any], bbox_head: Mapping[str, Any], **options: Any
    ) -> None:
        anchor_strides = bbox_head["anchor_generator"]["strides"]
        head_stages = [stage for stage, stride in enumerate(STRIDES) if stride in anchor_strides]
        extra_count = len(anchor_strides) - len(head_stages)
        neck_config = dict(neck)
        extra_widths = tuple(neck_config.pop("extra_channels")[:extra_count])
        super().__init__(backbone, **options)

        # The extra layers are built on the last stage, even if the head does not read that stage itself.
        stages = set(head_stages)
        if extra_widths:
            stages.add(_LAST_STAGE)
        self.backbone = MODELS.build({**backbone, "out_indices": sorted(stages)})
        backbone_widths = tuple(self.backbone.out_channels)
        widths = backbone_widths + extra_widths
        if extra_widths:
            neck_config.update(
                in_channels=backbone_widths,
                out_channels=widths,
                level_strides=[2] * len(extra_widths),
                level_paddings=[1] * len(extra_widths),
            )
            self.neck = MODELS.build(neck_config)

        self.head_levels = [*range(len(head_stages)), *range(len(backbone_widths), len(widths))]
        head_widths = [widths[level] for level in self.head_levels]
        head_config = dict(bbox_head, in_channels=head_widths, train_cfg=self.train_cfg, test_cfg=self.test_cfg)
        self.bbox_head = MODELS.build(head_config)

    def extract_feat(self, pixels: Tensor) -> tuple[Tensor, ...]:
        levels = super().extract_feat(pixels)
        return tuple(levels[level] for level in self.head_levels)


@MODELS.register_module()
class AnchorFreeDetector(PixelDetector):
    """A detector that predicts one box for each cell, from the backbone's maps at strides 8, 16 and 32.

    Args:
        backbone: The config of any backbone that takes ShuffleNet's ``out_indices`` and reports ``out_channels``.
        neck: The config of a ``LitePAN`` or a ``GhostPAN``, without ``in_channels``.
        bbox_head: The config of a ``PerCellHead`` or a ``DistributionHead``, without ``channels``.
        **options: The ``train_cfg``, ``test_cfg``, ``data_preprocessor`` and ``init_cfg`` of ``PixelDetector``.
    """

    def __init__(
        self, backbone: Mapping[str, Any], neck: Mapping[str, Any], bbox_head: Mapping[str, Any], **options: Any
    ) -> None:
        super().__init__(backbone, **options)
        self.backbone = MODELS.build({**backbone, "out_indices": (1, 2, 3)})
        self.neck = MODELS.build({**neck, "in_channels": self.backbone.out_channels})
        head_config = dict(bbox_head, channels=self.neck.channels, train_cfg=self.train_cfg, test_cfg=self.test_cfg)
        self.bbox_head = MODELS.build(head_config)
