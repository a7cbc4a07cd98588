# Narrow networks underfit, so they get easier crops.
_base_ = "../classification/shufflenet_g2_imagenet.py"

train_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="RandomCropFlip", size=(224, 224), min_area=0.49),
    dict(type="PackLabel"),
]
train_dataloader = dict(dataset=dict(pipeline=train_pipeline))
