"""What the heads of both detectors share: their anchors, and the description of their decoding."""

import math
from collections.abc import Sequence

import torch
from mmdet.models.task_modules import AnchorGenerator, DeltaXYWHBBoxCoder
from mmengine import ConfigDict
from torch import Tensor

from shufflenet_runtime.boxes import BoxDeltas

LARGEST_LOG_SCALE = math.log(1000 / 16)  # of a box's side over its anchor's, as in MMDet


class DeltaCodedHead:
    """For a head that gives class logits and offsets from reference boxes, in MMDet's delta coding."""

    prior_generator: AnchorGenerator
    bbox_coder: DeltaXYWHBBoxCoder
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

    def decoder(self) -> BoxDeltas:
        """What turns its maps into boxes."""
        return BoxDeltas(
            score_threshold=self.test_cfg["score_thr"],
            most_boxes=self.test_cfg["max_per_img"],
            iou_threshold=self.test_cfg["nms"]["iou_threshold"],
            most_candidates=self.test_cfg["nms_pre"],
            softmax=self.cls_out_channels > self.num_classes,
            stds=list(self.bbox_coder.stds),
            means=list(self.bbox_coder.means),
            largest_log_scale=LARGEST_LOG_SCALE,
            strides=[list(stride) for stride in self.prior_generator.strides],
            first_anchors=[anchors.tolist() for anchors in self.prior_generator.base_anchors],
        )


def by_anchor(maps: Sequence[Tensor], values: int) -> Tensor:
    """Images x anchors x values, in FP32."""
    return torch.cat([level.permute(0, 2, 3, 1).reshape(len(level), -1, values) for level in maps], 1).float()
