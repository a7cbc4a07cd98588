"""What the detectors' heads share: their anchors, and the description of their decoding."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.task_modules import AnchorGenerator, DeltaXYWHBBoxCoder
from mmengine import ConfigDict
from torch import Tensor

from shufflenet_runtime.results import AnchoredBoxes, BoxDeltas

LARGEST_LOG_SCALE = math.log(1000 / 16)  # of a box's side over its anchor's, as in MMDet


class AnchoredHead:
    """For a head that gives, for each of a grid of reference boxes, class logits and the code of a box."""

    prior_generator: AnchorGenerator
    test_cfg: ConfigDict
    num_classes: int
    cls_out_channels: int
    _anchors: tuple[object, Tensor] = None, torch.empty(0)

    def anchors_for(self, maps: Sequence[Tensor]) -> Tensor:
        """Those of all the levels, for maps of these sizes."""
        sizes, device = [tuple(level.shape[2:]) for level in maps], maps[0].device
        key, anchors = self._anchors
        if key != (sizes, device):
            anchors = torch.cat(self.prior_generator.grid_priors(sizes, device=device))
            self._anchors = (sizes, device), anchors
        return anchors

    def decoder(self) -> AnchoredBoxes:
        """What turns its maps into boxes."""
        raise NotImplementedError

    def decoding_settings(self) -> dict[str, Any]:
        """The fields that every ``AnchoredBoxes`` has."""
        return dict(
            score_threshold=self.test_cfg["score_thr"],
            most_boxes=self.test_cfg["max_per_img"],
            iou_threshold=self.test_cfg["nms"]["iou_threshold"],
            most_candidates=self.test_cfg["nms_pre"],
            softmax=self.cls_out_channels > self.num_classes,
            strides=[list(stride) for stride in self.prior_generator.strides],
            first_anchors=[anchors.tolist() for anchors in self.prior_generator.base_anchors],
        )


class DeltaCodedHead(AnchoredHead):
    """Its codes are offsets, in MMDet's delta coding."""

    bbox_coder: DeltaXYWHBBoxCoder

    def decoder(self) -> BoxDeltas:
        stds, means = list(self.bbox_coder.stds), list(self.bbox_coder.means)
        return BoxDeltas(**self.decoding_settings(), stds=stds, means=means, largest_log_scale=LARGEST_LOG_SCALE)


def by_anchor(maps: Sequence[Tensor], values: int) -> Tensor:
    """Images x anchors x values, in FP32."""
    return torch.cat([level.permute(0, 2, 3, 1).reshape(len(level), -1, values) for level in maps], 1).float()
