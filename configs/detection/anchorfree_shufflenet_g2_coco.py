# An anchor-free detector for COCO at 320x320, with fewer multiply-adds than SSDLite.
# It predicts one box for each cell of a light path-aggregation neck.
_base_ = ["../_base_/runtime.py", "../_base_/detection_data.py"]

default_scope = "mmdet"
custom_imports = dict(imports=["shufflenet_backbone.detection"])

model = dict(
    type="AnchorFreeDetector",
    backbone=dict(type="ShuffleNet", groups=2, widen_factor=1.0),
    neck=dict(type="LitePAN", channels=80),
    bbox_head=dict(type="PerCellHead", num_classes=80),
    train_cfg=dict(assigner=dict(type="DynamicSoftLabelAssigner", topk=13)),
    test_cfg=dict(score_thr=0.02, nms_pre=1000, nms=dict(type="nms", iou_threshold=0.6), max_per_img=100),
)

optim_wrapper = dict(
    constructor="NoDecayOnNormsAndBiases",
    optimizer=dict(type="AdamW", lr=0.002, weight_decay=0.05),
    clip_grad=dict(max_norm=35),
)
auto_scale_lr = dict(enable=True, base_batch_size=96)
custom_hooks = [dict(type="EMAHook", ema_type="BatchedExpMomentumEMA", momentum=0.0002, update_buffers=True)]
train_cfg = dict(by_epoch=True, max_epochs=300, val_interval=10)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=1, end=300, eta_min=0, convert_to_iter_based=True),
]
