_base_ = "anchorfree_shufflenet_g2_coco.py"

model = dict(backbone=dict(arch="v2"))
