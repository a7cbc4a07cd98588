_base_ = "shufflenet_g2_imagenet.py"

model = dict(backbone=dict(groups=3, widen_factor=2.0, with_se=True))
