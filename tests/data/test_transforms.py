import cv2
import numpy as np
import pytest
from mmdet.datasets.transforms import PhotoMetricDistortion

from shufflenet_backbone.tasks.transforms import JitterColours, warp


def test_warp_is_a_crop_resize_and_flip():
    image = cv2.GaussianBlur(np.random.randint(0, 255, (60, 80, 3), np.uint8), (0, 0), 1)
    expected = cv2.resize(image[10:50, 20:70], (25, 16))
    assert np.abs(warp(image, (20, 10, 70, 50), (25, 16)).astype(int) - expected).max() <= 2
    assert np.abs(warp(image, (70, 10, 20, 50), (25, 16)).astype(int) - expected[:, ::-1]).max() <= 2


def test_colours_vary_as_in_mmdet():
    image = np.array([[[60, 90, 130], [120, 100, 70]]], np.uint8)
    ours, theirs = (
        np.array([jitter(dict(img=image.copy()))["img"] for _ in range(3000)], float)
        for jitter in (JitterColours(swap_channels=True), PhotoMetricDistortion())
    )
    assert ours.mean(0) == pytest.approx(theirs.mean(0), abs=3)
    assert ours.std(0) == pytest.approx(theirs.std(0), rel=0.08)
