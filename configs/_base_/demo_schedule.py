optim_wrapper = dict(optimizer=dict(type="AdamW", lr=0.002, weight_decay=0.05))
custom_hooks = []
auto_scale_lr = dict(enable=False, base_batch_size=8)
train_cfg = dict(by_epoch=True, max_epochs=10, val_interval=2)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=1, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=1, end=10, eta_min=0, convert_to_iter_based=True),
]
