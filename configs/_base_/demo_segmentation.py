# With --demo, these settings replace the config's data and schedule.
_base_ = ["segmentation_data.py", "demo_schedule.py"]

image_size = 160
train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="LoadMask"),
    dict(type="ScaleCropFlip", size=(160, 160), scales=(0.85, 1.15), max_class_share=1),
    dict(type="PackSegInputs"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
