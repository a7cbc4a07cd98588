# Trains the anchor-free detector from scratch on a few hundred to a few thousand images. Give them with --data-root.
_base_ = ["anchorfree_shufflenet_g2_coco.py", "../_base_/mild_box_augmentation.py"]

image_size = 320
model = dict(bbox_head=dict(balance=0.7), test_cfg=dict(nms=dict(iou_threshold=0.5)))
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=_base_.mild_pipeline))

optim_wrapper = dict(optimizer=dict(lr=0.012, weight_decay=0.1, fused=True))
fine_tuning = dict(backbone_lr_mult=0.05)  # This applies only when the backbone starts from trained weights.
auto_scale_lr = dict(base_batch_size=4, power=0.5)
custom_hooks = [dict(_base_.custom_hooks[0], momentum=0.005, gamma=100)]
train_cfg = dict(by_epoch=True, max_epochs=30, val_interval=5)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, end=30, eta_min=0, convert_to_iter_based=True),
]
