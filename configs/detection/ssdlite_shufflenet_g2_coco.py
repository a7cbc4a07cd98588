# SSDLite at 320x320, with the anchors and optimiser of MMDet's MobileNetV2 recipe.
_base_ = ["../_base_/runtime.py", "../_base_/detection_data.py"]

default_scope = "mmdet"
custom_imports = dict(imports=["shufflenet_backbone.detection"])

layers = dict(use_depthwise=True, norm_cfg=dict(type="BN"), act_cfg=dict(type="ReLU6"))
model = dict(
    type="SSDLite",
    backbone=dict(type="ShuffleNet", groups=2, widen_factor=1.0),
    neck=dict(type="SSDNeck", extra_channels=(512, 256, 256, 128), l2_norm_scale=None, **layers),
    bbox_head=dict(
        type="SSDLiteHead",
        num_classes=80,
        anchor_generator=dict(
            type="SSDAnchorGenerator",
            scale_major=False,
            strides=[16, 32, 64, 107, 160, 320],
            ratios=[[2, 3]] * 6,
            min_sizes=[48, 100, 150, 202, 253, 304],
            max_sizes=[100, 150, 202, 253, 304, 320],
        ),
        bbox_coder=dict(type="DeltaXYWHBBoxCoder", target_stds=[0.1, 0.1, 0.2, 0.2]),
        init_cfg=dict(type="Normal", layer="Conv2d", std=0.01),
        **layers,
    ),
    train_cfg=dict(
        assigner=dict(type="MaxIoUAssigner", pos_iou_thr=0.5, neg_iou_thr=0.5), neg_pos_ratio=3, smoothl1_beta=1.0
    ),
    test_cfg=dict(score_thr=0.02, nms_pre=1000, nms=dict(type="nms", iou_threshold=0.45), max_per_img=200),
)

optim_wrapper = dict(
    constructor="NoDecayOnNormsAndBiases", optimizer=dict(type="SGD", lr=0.015, momentum=0.9, weight_decay=4e-5)
)
auto_scale_lr = dict(enable=True, base_batch_size=192)
train_cfg = dict(by_epoch=True, max_epochs=600, val_interval=25)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=1, end=600, eta_min=0, convert_to_iter_based=True),
]
