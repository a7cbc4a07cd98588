_base_ = "lite_shufflenet_g2_cityscapes.py"

model = dict(backbone=dict(arch="v2"))
