"""What the detectors' heads share: their anchors, and the description of how their maps become boxes."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.task_modules import AnchorGenerator, DeltaXYWHBBoxCoder
from mmengine import ConfigDict
from torch import Tensor

from shufflenet_runtime.results import AnchoredBoxes, BoxDeltas

LARGEST_LOG_SCALE = math.log(1000 / 16)  # MMDet's limit on the logarithm of a box's side over its anchor's


class AnchoredHead:
    """A mixin for a head that gives class logits and the code of a box for each anchor of a grid."""

    prior_generator: AnchorGenerator
    test_cfg: ConfigDict
    num_classes: int
    cls_out_channels: int

    # The last anchors are kept, with the map sizes and the device that they were made for.
    _anchors: Tensor = torch.empty(0)
    _anchors_key: object = None

    def anchors_for(self, maps: Sequence[Tensor]) -> Tensor:
        """Return the corners of all the anchors, level after level.

        Args:
            maps: A map of each level. Only their sizes and their device matter.
        """
        sizes = [tuple(level.shape[2:]) for level in maps]
        device = maps[0].device
        if self._anchors_key != (sizes, device):
            self._anchors = torch.cat(self.prior_generator.grid_priors(sizes, device=device))
            self._anchors_key = (sizes, device)
        return self._anchors

    def decoder(self) -> AnchoredBoxes:
        """Return the decoder that turns this head's maps into boxes."""
        raise NotImplementedError

    def decoding_settings(self) -> dict[str, Any]:
        """Return the fields that every ``AnchoredBoxes`` has."""
        has_background_class = self.cls_out_channels > self.num_classes
        return dict(
            score_threshold=self.test_cfg["score_thr"],
            most_boxes=self.test_cfg["max_per_img"],
            iou_threshold=self.test_cfg["nms"]["iou_threshold"],
            most_candidates=self.test_cfg["nms_pre"],
            softmax=has_background_class,
            strides=[list(stride) for stride in self.prior_generator.strides],
            first_anchors=[anchors.tolist() for anchors in self.prior_generator.base_anchors],
        )


class DeltaCodedHead(AnchoredHead):
    """A mixin for a head whose codes are offsets from the anchors, in MMDet's delta coding."""

    bbox_coder: DeltaXYWHBBoxCoder

    def decoder(self) -> BoxDeltas:
        return BoxDeltas(
            **self.decoding_settings(),
            stds=list(self.bbox_coder.stds),
            means=list(self.bbox_coder.means),
            largest_log_scale=LARGEST_LOG_SCALE,
        )


def by_anchor(maps: Sequence[Tensor], values_per_anchor: int) -> Tensor:
    """Rearrange a head's maps into one FP32 tensor of images x anchors x values.

    Args:
        maps: A map of each level, as images x channels x height x width.
        values_per_anchor: How many of the channels belong to one anchor.
    """
    levels = [level.permute(0, 2, 3, 1).reshape(len(level), -1, values_per_anchor) for level in maps]
    return torch.cat(levels, dim=1).float()
