_base_ = "../_base_/mild_crop.py"

model = dict(backbone=dict(arch="v2", widen_factor=0.5))
