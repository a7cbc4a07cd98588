"""The two detectors, each sized by its backbone."""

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


class PixelDetector(PixelModel, SingleStageDetector):
    """A subclass builds ``backbone``, ``neck`` and a ``bbox_head`` that is an ``AnchoredHead``."""

    task = "detection"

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
        BaseDetector.__init__(self, data_preprocessor or dict(type="StackPixels"), init_cfg)
        self.train_cfg, self.test_cfg, self.normalize = train_cfg, test_cfg, Normalize(backbone)

    def extract_feat(self, pixels: Tensor) -> tuple[Tensor, ...]:
        return super().extract_feat(self.normalize(pixels))

    def network(self, pixels: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        return self.bbox_head(self.extract_feat(pixels))

    def loss_of(self, scores: tuple[list[Tensor], list[Tensor]], samples: Sequence[DetDataSample]) -> dict[str, Tensor]:
        truths, crowds, metas = unpack_gt_instances(samples)
        return self.bbox_head.loss_by_feat(*scores, truths, metas, crowds)

    def decoder(self) -> AnchoredBoxes:
        return self.bbox_head.decoder()

    def output_names(self) -> tuple[str, ...]:
        levels = range(self.bbox_head.prior_generator.num_levels)
        return tuple(f"{kind}_{level}" for kind in ("scores", "boxes") for level in levels)

    def predict(self, pixels: Tensor, samples: list[DetDataSample], rescale: bool = True) -> list[DetDataSample]:
        sizes = [Size.of_shape(sample.ori_shape if rescale else pixels.shape[2:]) for sample in samples]
        parts = [Size.of_shape(sample.img_shape) if rescale and "img_shape" in sample else None for sample in samples]
        tiled = samples[0].get("tiled")
        results = self.tiled_results(pixels, *tiled) if tiled else self.results(pixels, sizes, parts)
        for sample, found in zip(samples, results, strict=True):
            boxes, scores, labels = map(torch.tensor, found)
            sample.pred_instances = InstanceData(bboxes=boxes, scores=scores, labels=labels)
        return samples


@MODELS.register_module()
class SSDLite(PixelDetector):
    """The anchors' strides choose the levels: up to 32 from the backbone, and one extra layer for each above.

    Args:
        backbone: Any backbone that takes ShuffleNet's ``out_indices`` and reports ``out_channels``.
        neck: MMDet's ``SSDNeck``, with ``extra_channels`` in place of its widths, strides and paddings.
        bbox_head: ``SSDLiteHead``, without ``in_channels``.
    """

    def __init__(
        self, backbone: Mapping[str, Any], neck: Mapping[str, Any], bbox_head: Mapping[str, Any], **options: Any
    ) -> None:
        strides = bbox_head["anchor_generator"]["strides"]
        indices = [index for index, stride in enumerate(STRIDES) if stride in strides]
        neck = {**neck}
        extra = tuple(neck.pop("extra_channels")[: len(strides) - len(indices)])
        super().__init__(backbone, **options)
        self.head_levels = [*range(len(indices)), *range(-len(extra), 0)]
        self.backbone = MODELS.build({**backbone, "out_indices": sorted({*indices, 3} if extra else indices)})
        widths = tuple(self.backbone.out_channels)
        if extra:
            geometry = dict(level_strides=[2] * len(extra), level_paddings=[1] * len(extra))
            self.neck = MODELS.build(dict(neck, in_channels=widths, out_channels=widths + extra, **geometry))
        in_channels = [(widths + extra)[level] for level in self.head_levels]
        self.bbox_head = MODELS.build(
            dict(bbox_head, in_channels=in_channels, train_cfg=self.train_cfg, test_cfg=self.test_cfg)
        )

    def extract_feat(self, pixels: Tensor) -> tuple[Tensor, ...]:
        levels = super().extract_feat(pixels)
        return tuple(levels[level] for level in self.head_levels)


@MODELS.register_module()
class AnchorFreeDetector(PixelDetector):
    """A neck and a ``CellHead`` on the backbone's strides 8, 16 and 32, given without their input widths."""

    def __init__(
        self, backbone: Mapping[str, Any], neck: Mapping[str, Any], bbox_head: Mapping[str, Any], **options: Any
    ) -> None:
        super().__init__(backbone, **options)
        self.backbone = MODELS.build({**backbone, "out_indices": (1, 2, 3)})
        self.neck = MODELS.build({**neck, "in_channels": self.backbone.out_channels})
        sized = dict(channels=self.neck.channels, train_cfg=self.train_cfg, test_cfg=self.test_cfg)
        self.bbox_head = MODELS.build({**bbox_head, **sized})
