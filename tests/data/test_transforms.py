import cv2
import numpy as np
import pytest
from mmdet.datasets.transforms import PhotoMetricDistortion

from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.tasks.transforms import JitterColours, warp
from tests.support import photo, write_yolo_photos


def test_warp_is_a_crop_resize_and_flip():
    image = cv2.GaussianBlur(np.random.randint(0, 255, (60, 80, 3), np.uint8), (0, 0), 1)
    expected = cv2.resize(image[10:50, 20:70], (25, 16))
    assert np.abs(warp(image, (20, 10, 70, 50), (25, 16)).astype(int) - expected).max() <= 2
    assert np.abs(warp(image, (70, 10, 20, 50), (25, 16)).astype(int) - expected[:, ::-1]).max() <= 2


def test_colours_vary_as_in_mmdet():
    image = np.array([[[60, 90, 130], [120, 100, 70]]], np.uint8)

    def many_jittered(jitter):
        return np.array([jitter(dict(img=image.copy()))["img"] for _ in range(3000)], float)

    ours = many_jittered(JitterColours(swap_channels=True))
    theirs = many_jittered(PhotoMetricDistortion())
    assert ours.mean(0) == pytest.approx(theirs.mean(0), abs=3)
    assert ours.std(0) == pytest.approx(theirs.std(0), rel=0.08)


@pytest.mark.parametrize("window", [None, (90, 70)])
def test_a_mosaics_boxes_lie_on_their_objects(tmp_path, window):
    def with_a_square(number):
        image = photo(number, 160) // 4
        image[60:100, 40:80] = 255
        return image

    write_yolo_photos(tmp_path, "0 0.375 0.5 0.25 0.25", image=with_a_square)
    steps = [
        dict(type="LoadUprightImage", kept_bytes=200_000),
        dict(type="mmdet.LoadAnnotations", with_bbox=True, box_type=None),
        dict(type="ZoomCropFlip", size=(128, 96), max_zoom_out=1.3, min_crop=0.7, min_ious=(), mosaic=1, window=window),
    ]
    data = BoxData(data_root=tmp_path, pipeline=steps)
    samples = [data[row % len(data)] for row in range(30)]
    for sample in samples:
        for left, top, right, bottom in sample["gt_bboxes"].round().astype(int):
            assert sample["img"][top + 2 : bottom - 2, left + 2 : right - 2].min(initial=255) > 200
    assert max(len(sample["gt_bboxes"]) for sample in samples) > 1
