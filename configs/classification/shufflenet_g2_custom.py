# Trains a classifier from scratch on a few thousand images. Give --data-root, with a folder for each class.
_base_ = "shufflenet_g2_imagenet.py"

image_size = 96  # Use 224 with --pretrained.

train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="RandomCropFlip", size=(96, 96), min_area=0.35),
    dict(type="PackLabel"),
]
train_dataloader = dict(batch_size=32, dataset=dict(pipeline=train_pipeline))

optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.002, weight_decay=0.05, fused=True))
fine_tuning = dict(backbone_lr_mult=0.05)  # This applies only when the backbone starts from trained weights.
auto_scale_lr = dict(base_batch_size=32)
train_cfg = dict(by_epoch=True, max_epochs=20, val_interval=5)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, end=20, eta_min=0, convert_to_iter_based=True),
]
