_base_ = "nanodet_shufflenet_v2_coco.py"

model = dict(backbone=dict(widen_factor=1.5), neck=dict(channels=128))
