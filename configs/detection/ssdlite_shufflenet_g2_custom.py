# Trains SSDLite from scratch on a few hundred to a few thousand images. Give them with --data-root.
_base_ = ["ssdlite_shufflenet_g2_coco.py", "../_base_/mild_box_augmentation.py"]

image_size = 320
fitted_anchors = 9  # The anchors' sizes and feature levels are fitted to your boxes.
model = dict(train_cfg=dict(smoothl1_beta=0.1))

train_dataloader = dict(batch_size=4, dataset=dict(pipeline=_base_.mild_pipeline))

optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=0.006, weight_decay=0.1, fused=True))
fine_tuning = dict(backbone_lr_mult=0.05)  # This applies only when the backbone starts from trained weights.
auto_scale_lr = dict(base_batch_size=4, power=0.5)
train_cfg = dict(by_epoch=True, max_epochs=30, val_interval=5)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, end=30, eta_min=0, convert_to_iter_based=True),
]
