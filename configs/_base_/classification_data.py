train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="RandomCropFlip", size=(224, 224), min_area=0.08),
    dict(type="PackLabel"),
]
test_pipeline = [dict(type="LoadUprightImage"), dict(type="CentreCrop", size=(224, 224)), dict(type="PackLabel")]
train_dataloader = dict(
    batch_size=128,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="ClassFolders", data_root="data/imagenet", split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=32,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="ClassFolders", data_root="data/imagenet", split="val", pipeline=test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="TopAccuracy")
test_evaluator = val_evaluator
