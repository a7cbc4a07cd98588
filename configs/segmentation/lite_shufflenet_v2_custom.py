# Trains a segmenter on a few hundred images and masks. It starts from the backbone of NanoDet-Plus's COCO weights.
_base_ = "lite_shufflenet_g2_custom.py"

model = dict(
    backbone=dict(
        arch="v2",
        act_cfg=dict(type="LeakyReLU", negative_slope=0.1),
        init_cfg=dict(type="Pretrained", checkpoint="nanodet_plus_m_416"),
    )
)
amp = True
fine_tuning = dict(backbone_lr_mult=0.15, frozen_stages=1)
train_cfg = dict(by_epoch=True, max_epochs=80, val_interval=20)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=4, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=4, end=80, eta_min=0, convert_to_iter_based=True),
]
