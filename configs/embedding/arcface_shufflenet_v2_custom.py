# Trains an embedder from ImageNet weights on thousands of images. Give --data-root, with a folder for each identity.
_base_ = "arcface_shufflenet_v2_faces.py"

model = dict(
    backbone=dict(widen_factor=0.5, init_cfg=dict(type="Pretrained", checkpoint="torchvision_v2_x0.5")),
    margin=dict(angle=0.3, scale=32),
)
train_dataloader = dict(batch_size=64)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.002, weight_decay=0.05, fused=True))
auto_scale_lr = dict(base_batch_size=64, power=0.5)
train_cfg = dict(val_interval=5)
