# Fine-tunes an ImageNet classifier on a few hundred to a few thousand images. Give them with --data-root.
_base_ = "shufflenet_g2_custom.py"

image_size = 224
model = dict(
    backbone=dict(arch="v2", widen_factor=0.5), init_cfg=dict(type="Pretrained", checkpoint="torchvision_v2_x0.5")
)
