# Trains an embedder on millions of aligned faces, with a folder for each person. The margin and scale are ArcFace's.
_base_ = ["../_base_/runtime.py", "../_base_/embedding_data.py"]

task = "embedding"
default_scope = "mmengine"
custom_imports = dict(imports=["shufflenet_backbone.embedding"])

model = dict(
    type="ShuffleEmbedder",
    backbone=dict(type="ShuffleNet", groups=2, widen_factor=1.0, strides=(1, 2, 2)),  # The last map is 7x7.
    head=dict(dimensions=128),
    margin=dict(angle=0.5, scale=64),
)
mirror = True

amp = True
optim_wrapper = dict(
    constructor="NoDecayOnNormsAndBiases", optimizer=dict(type="SGD", lr=0.1, momentum=0.9, weight_decay=1e-4)
)
auto_scale_lr = dict(enable=True, base_batch_size=512)
train_cfg = dict(by_epoch=True, max_epochs=40, val_interval=1)
param_scheduler = [
    dict(type="LinearLR", start_factor=0.01, begin=0, end=2, convert_to_iter_based=True),
    dict(type="CosineAnnealingLR", begin=2, end=40, eta_min=0, convert_to_iter_based=True),
]
