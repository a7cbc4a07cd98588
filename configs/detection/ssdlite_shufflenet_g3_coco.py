_base_ = "ssdlite_shufflenet_g2_coco.py"

model = dict(backbone=dict(groups=3))
