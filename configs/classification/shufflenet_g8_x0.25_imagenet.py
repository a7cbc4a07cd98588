_base_ = "../_base_/mild_crop.py"

model = dict(backbone=dict(groups=8, widen_factor=0.25))
