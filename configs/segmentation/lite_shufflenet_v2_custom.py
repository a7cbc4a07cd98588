# For a few hundred images and masks of your own. It starts from the backbone of NanoDet-Plus's COCO weights.
_base_ = "lite_shufflenet_g2_custom.py"

model = dict(
    backbone=dict(
        arch="v2",
        act_cfg=dict(type="LeakyReLU", negative_slope=0.1),
        init_cfg=dict(type="Pretrained", checkpoint="nanodet_plus_m_416"),
    )
)
amp = True
train_cfg = dict(by_epoch=True, max_epochs=40, val_interval=10)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, end=40, eta_min=0, convert_to_iter_based=True),
]
