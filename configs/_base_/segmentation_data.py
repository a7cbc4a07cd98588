train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="LoadMask"),
    dict(type="ScaleCropFlip", size=(1024, 512), scales=(0.5, 2)),
    dict(type="JitterColours"),
    dict(type="PackSegInputs"),
]
test_pipeline = [dict(type="LoadUprightImage"), dict(type="LoadMask"), dict(type="PackSegInputs")]
train_dataloader = dict(
    batch_size=8,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="MaskData", data_root="data/cityscapes", split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="MaskData", data_root="data/cityscapes", split="val", pipeline=test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="MaskMetric")
test_evaluator = dict(type="MaskMetric", per_class=True)
