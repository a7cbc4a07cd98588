# Trains a segmenter on CamVid, with a backbone that starts from ImageNet weights.
_base_ = "lite_shufflenet_g2_camvid.py"

model = dict(
    backbone=dict(arch="v2", widen_factor=0.5, init_cfg=dict(type="Pretrained", checkpoint="torchvision_v2_x0.5")),
    decode_head=dict(channels=48),
)
fine_tuning = dict(backbone_lr_mult=0.15, frozen_stages=1)
train_cfg = dict(by_epoch=True, max_epochs=80, val_interval=20)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, end=80, eta_min=0, convert_to_iter_based=True),
]
