pack = dict(type="PackLabel", meta_keys=("img_path", "label", "number", "image_total"))
train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="NudgeFlip", size=(112, 112)),
    dict(type="JitterColours", hue=8),
    pack,
]
test_pipeline = [dict(type="LoadUprightImage"), dict(type="Squash", size=(112, 112)), pack]
train_dataloader = dict(
    batch_size=128,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="IdentityFolders", data_root="data/faces", split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=64,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="IdentityFolders", data_root="data/faces", split="val", pipeline=test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="PairMetric")
test_evaluator = val_evaluator
