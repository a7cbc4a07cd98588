# What --demo puts in place of a config's data and schedule.
_base_ = ["embedding_data.py", "demo_schedule.py"]

image_size = 64
train_dataloader = dict(batch_size=32)
