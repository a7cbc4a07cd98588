_base_ = "ssdlite_shufflenet_g2_coco.py"

model = dict(backbone=dict(widen_factor=2.0))
