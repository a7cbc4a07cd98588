# Short runs on small data need milder augmentation than SSD's.
mild_pipeline = [
    dict(type="LoadUprightImage"),
    dict(type="LoadAnnotations", with_bbox=True, box_type=None),
    dict(type="ZoomCropFlip", size=(320, 320), max_zoom_out=1.3, min_crop=0.7, min_ious=()),
    dict(type="JitterColours", brightness=16, contrast=(0.8, 1.2), saturation=(0.8, 1.2), hue=6),
    dict(type="PackDetInputs", meta_keys=("img_path", "img_shape")),
]
