# Fine-tuning from ImageNet weights.
_base_ = "anchorfree_shufflenet_g2_custom.py"

model = dict(
    backbone=dict(arch="v2", widen_factor=0.5, init_cfg=dict(type="Pretrained", checkpoint="torchvision_v2_x0.5"))
)
