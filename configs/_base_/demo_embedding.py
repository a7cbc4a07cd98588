# With --demo, these settings replace the config's data and schedule.
_base_ = ["embedding_data.py", "demo_schedule.py"]

image_size = 64
mirror = False
train_pipeline = [dict(type="LoadUprightImage"), dict(type="NudgeFlip", size=(64, 64), cover=0), _base_.pack]
train_dataloader = dict(batch_size=32, dataset=dict(pipeline=train_pipeline))
