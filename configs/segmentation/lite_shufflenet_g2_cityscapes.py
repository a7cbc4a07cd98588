# Trains on 512x1024 crops, and scores whole images. At a batch of 16, 860 epochs are 160,000 steps.
_base_ = ["../_base_/runtime.py", "../_base_/segmentation_data.py"]

default_scope = "mmseg"
custom_imports = dict(imports=["shufflenet_backbone.segmentation"])

auxiliary = dict(
    type="LiteHead", channels=32, num_classes=19, loss_stride=8, loss_decode=dict(type="HardPixelLoss", loss_weight=0.4)
)
model = dict(
    type="LiteSegmentor",
    backbone=dict(type="ShuffleNet", groups=2, widen_factor=1.0, out_indices=(1, 2, 3)),
    decode_head=dict(
        type="LiteHead", in_index=(0, 1, 2), channels=64, num_classes=19, loss_decode=dict(type="HardPixelLoss")
    ),
    auxiliary_head=[dict(in_index=(1,), **auxiliary), dict(in_index=(2,), **auxiliary)],
)

optim_wrapper = dict(constructor="NoDecayOnNormsAndBiases", optimizer=dict(type="AdamW", lr=0.002, weight_decay=0.05))
auto_scale_lr = dict(enable=True, base_batch_size=16)
train_cfg = dict(by_epoch=True, max_epochs=860, val_interval=20)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=5, end=860, eta_min=0, convert_to_iter_based=True),
]
