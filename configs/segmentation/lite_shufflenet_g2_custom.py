# Trains a segmenter from scratch on a few hundred images, their masks and a classes.txt. Give them with --data-root.
_base_ = "lite_shufflenet_g2_cityscapes.py"

image_size = 256  # This is the size of the training crops.
balance_classes = True  # Rare classes get more weight in the loss.

train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="LoadMask"),
    dict(type="LimitSize", max_side=640),
    dict(type="ScaleCropFlip", size=(256, 256), scales=(0.75, 1.5)),
    dict(type="JitterColours", brightness=24, contrast=(0.75, 1.25), saturation=(0.75, 1.25), hue=8),
    dict(type="PackSegInputs"),
]
test_pipeline = [*train_pipeline[:3], dict(type="PackSegInputs")]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
val_dataloader = dict(dataset=dict(pipeline=test_pipeline))
test_dataloader = val_dataloader

optim_wrapper = dict(optimizer=dict(lr=0.004, fused=True))
fine_tuning = dict(backbone_lr_mult=0.05)  # This applies only when the backbone starts from trained weights.
auto_scale_lr = dict(base_batch_size=8)
train_cfg = dict(by_epoch=True, max_epochs=13, val_interval=3)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=1, end=13, eta_min=0, convert_to_iter_based=True),
]
