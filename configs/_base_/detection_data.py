train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="LoadAnnotations", with_bbox=True, box_type=None),
    dict(type="ZoomCropFlip", size=(320, 320)),
    # None swaps colour channels only on COCO, since colour may be what tells your own classes apart.
    dict(type="JitterColours", swap_channels=None),
    dict(type="PackDetInputs", meta_keys=("img_path", "img_shape")),
]
test_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="SmoothStretch", size=(320, 320)),
    dict(type="PackDetInputs", meta_keys=("img_id", "img_path", "ori_shape", "img_shape", "scale_factor", "truth")),
]
train_dataloader = dict(
    batch_size=24,
    sampler=dict(type="DefaultSampler", shuffle=True),
    dataset=dict(type="BoxData", data_root="data/coco", split="train", pipeline=train_pipeline),
)
val_dataloader = dict(
    batch_size=8,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="BoxData", data_root="data/coco", split="val", pipeline=test_pipeline),
)
test_dataloader = val_dataloader
val_evaluator = dict(type="BoxMetric")
test_evaluator = dict(type="BoxMetric", per_class=True)
