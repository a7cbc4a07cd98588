# With --demo, these settings replace the config's data and schedule.
_base_ = ["detection_data.py", "demo_schedule.py"]

image_size = 160
fitted_anchors = 6
training_pixels = None
train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="LoadAnnotations", with_bbox=True, box_type=None),
    dict(type="ZoomCropFlip", size=(160, 160), max_zoom_out=1.2, min_crop=0.9, min_ious=()),
    dict(type="PackDetInputs", meta_keys=("img_path", "img_shape")),
]
train_dataloader = dict(batch_size=8, dataset=dict(pipeline=train_pipeline))
