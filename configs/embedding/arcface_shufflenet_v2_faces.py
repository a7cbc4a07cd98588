_base_ = "arcface_shufflenet_g2_faces.py"

model = dict(backbone=dict(arch="v2"))
