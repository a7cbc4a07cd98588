# With --demo, these settings replace the config's data and schedule.
_base_ = ["classification_data.py", "demo_schedule.py"]

image_size = 64
train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="RandomCropFlip", size=(64, 64), min_area=0.7),
    dict(type="PackLabel"),
]
train_dataloader = dict(batch_size=32, dataset=dict(pipeline=train_pipeline))
