"""Run as a script, under either stack: saves what MMCV's ops give, takes a step with a detector, and reads files."""

import sys
from pathlib import Path

import torch
from mmcv.ops import batched_nms, nms, roi_align
from mmdet.registry import MODELS
from mmdet.testing import demo_mm_inputs
from mmengine.hub import get_config
from mmengine.logging import HistoryBuffer
from mmengine.registry import init_default_scope

import shufflenet_backbone
from shufflenet_backbone.errors import InputError
from shufflenet_backbone.weights.files import read_checkpoint

corners = torch.arange(1200.0).reshape(300, 4).mul(12.9898).sin().abs() * 50  # the same in every PyTorch
boxes, scores = torch.cat([corners[:, :2], corners[:, :2] + corners[:, 2:]], 1), torch.linspace(1, 0.1, 300)
features = torch.arange(2 * 3 * 20 * 20.0).reshape(2, 3, 20, 20).cos().requires_grad_()
results = dict(
    nms=[nms(boxes, scores, 0.4, offset)[1] for offset in (0, 1)],
    batched=batched_nms(boxes, scores, torch.arange(300) % 3, dict(type="nms", iou_threshold=0.5))[1],
)
for ratio, aligned in ((0, True), (2, False)):
    pooled = roi_align(
        features, torch.cat([torch.arange(300.0)[:, None] % 2, boxes], 1), 7, 0.25, ratio, "avg", aligned
    )
    results[f"roi_align {ratio}"] = [pooled.detach(), *torch.autograd.grad(pooled.square().sum(), features)]

init_default_scope("mmdet")
model = get_config("mmdet::faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py").model
model.backbone, model.neck.in_channels = (dict(type="ShuffleNet", out_indices=(0, 1, 2, 3)), [24, 200, 400, 800])
model.neck.out_channels = model.rpn_head.in_channels = model.rpn_head.feat_channels = 16
model.roi_head.bbox_roi_extractor.out_channels = 16
model.roi_head.bbox_head.update(in_channels=16, fc_out_channels=32)
detector = MODELS.build(model)
assert isinstance(detector.backbone, shufflenet_backbone.ShuffleNet)
batch = detector.data_preprocessor(demo_mm_inputs(2, [[3, 64, 64]] * 2), True)
detector.parse_losses(detector(**batch, mode="loss"))[0].backward()
assert detector.backbone.stages[0].conv.conv.weight.grad.any()
assert len(detector.eval()(**batch, mode="predict")) == 2


class Trap:
    def __reduce__(self):
        return sys.exit, ("a checkpoint ran code",)


file = Path(sys.argv[1]).with_suffix(".stock")
for zipped in (True, False):
    for log, opens in ((HistoryBuffer([1.0], [1]), True), (HistoryBuffer(), True), (Trap(), False)):
        torch.save(dict(state_dict=dict(a=scores), message_hub=log), file, _use_new_zipfile_serialization=zipped)
        try:
            assert read_checkpoint(file)["state_dict"]["a"].equal(scores) and opens
        except InputError:
            assert not opens
torch.save(dict(results=results, compiled=hasattr(sys.modules["mmcv._ext"], "__file__")), sys.argv[1])
