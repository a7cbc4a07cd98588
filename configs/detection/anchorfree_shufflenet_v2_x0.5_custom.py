# Trains the anchor-free detector on your own images, with a backbone that starts from ImageNet weights.
_base_ = "anchorfree_shufflenet_g2_custom.py"

model = dict(
    backbone=dict(arch="v2", widen_factor=0.5, init_cfg=dict(type="Pretrained", checkpoint="torchvision_v2_x0.5"))
)
image_size = None
input_pixels = (320 * 320, 512 * 512)  # Training chooses an input size whose area is in this range.
fine_tuning = dict(backbone_lr_mult=0.15, frozen_stages=1)
