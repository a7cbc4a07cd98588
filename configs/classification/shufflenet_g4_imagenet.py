_base_ = "shufflenet_g2_imagenet.py"

model = dict(backbone=dict(groups=4))
