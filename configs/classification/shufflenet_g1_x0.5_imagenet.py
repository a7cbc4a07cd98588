_base_ = "../_base_/mild_crop.py"

model = dict(backbone=dict(groups=1, widen_factor=0.5))
