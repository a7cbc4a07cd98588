_base_ = "nanodet_shufflenet_v2_coco.py"

model = dict(backbone=dict(arch="v1", groups=2, act_cfg=dict(_delete_=True, type="ReLU")))
