_base_ = ["../_base_/runtime.py", "../_base_/classification_data.py"]

default_scope = "mmengine"
custom_imports = dict(imports=["shufflenet_backbone.classification"])

model = dict(
    type="ShuffleClassifier",
    backbone=dict(type="ShuffleNet", groups=2, widen_factor=1.0),
    head=dict(num_classes=1000),
    label_smoothing=0.1,
)

amp = True
optim_wrapper = dict(
    constructor="NoDecayOnNormsAndBiases", optimizer=dict(type="SGD", lr=0.5, momentum=0.9, weight_decay=4e-5)
)
auto_scale_lr = dict(enable=True, base_batch_size=1024)
train_cfg = dict(by_epoch=True, max_epochs=200, val_interval=5)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=5, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=5, end=200, eta_min=0, convert_to_iter_based=True),
]
