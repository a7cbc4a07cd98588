_base_ = "shufflenet_g2_imagenet.py"

model = dict(backbone=dict(arch="v2", widen_factor=1.5))
