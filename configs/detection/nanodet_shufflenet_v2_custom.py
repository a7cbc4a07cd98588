# Fine-tunes NanoDet-Plus's COCO weights on a few dozen to a few thousand images. Give them with --data-root.
_base_ = ["nanodet_shufflenet_v2_coco.py", "../_base_/mild_box_augmentation.py"]

load_from = "nanodet_plus_m_416"
image_size = None
input_pixels = (416 * 416, 1280 * 720)  # Training chooses an input size whose area is in this range.
training_pixels = 4.5e9  # Training chooses the number of epochs that shows the model about this many pixels.
mosaic = 0.5
train_dataloader = dict(batch_size=4, dataset=dict(pipeline=_base_.mild_pipeline))

amp = True
optim_wrapper = dict(optimizer=dict(lr=0.0014, fused=True))
fine_tuning = dict(backbone_lr_mult=0.3, frozen_stages=1, known_classes_lr_mult=0.3)
auto_scale_lr = dict(base_batch_size=4, power=0.5)
custom_hooks = [dict(_base_.custom_hooks[0], momentum=0.005, gamma=100)]
train_cfg = dict(by_epoch=True, max_epochs=30, val_interval=5)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, end=30, eta_min=0, convert_to_iter_based=True),
]
