"""Full-size training data for three tasks, made from COCO's photos, in layouts that stock OpenMMLab reads too."""

import json
from pathlib import Path

import cv2
import numpy as np

CLASS_FOLDERS = 10
CITYSCAPES_CLASSES = 19
CITYSCAPES_SIZE = (2048, 1024)
DISTINCT_FRAMES = 48  # any further frames are links to these
FRAME_FILE = "leftImg8bit/train/city/{}_leftImg8bit.png"
MASK_FILE = "gtFine/train/city/{}_gtFine_labelTrainIds.png"


def write_data(coco: Path, folder: Path, count: int) -> None:
    """Write a data set for each task, in a subfolder of the task's name. Validation gets the training images.

    Args:
        coco: COCO, or any part of it in its layout. Its photos repeat if they are too few.
        folder: Where to write.
        count: How many images detection and classification get. Segmentation has small batches, and gets fewer.
    """
    labels = json.loads((coco / "annotations/instances_train2017.json").read_text())
    photo_folder = coco / "train2017"
    photos = [photo_folder / image["file_name"] for image in labels["images"][:count]]
    _write_classification(photos, folder / "classification", count)
    _write_detection(labels, photo_folder, folder / "detection", count)
    _write_segmentation(photos, folder / "segmentation", count // 10)


def _write_classification(photos: list[Path], root: Path, count: int) -> None:
    """Deal links to the photos out among the class folders."""
    for number in range(count):
        link = root / f"train/{number % CLASS_FOLDERS}/{number}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(photos[number % len(photos)].resolve())
    (root / "val").symlink_to("train")


def _write_detection(labels: dict[str, list[dict]], photo_folder: Path, root: Path, count: int) -> None:
    """Write annotation files that list the photos, with their boxes, under new ids."""
    originals = labels["images"][:count]
    images = []
    boxes: list[dict] = []
    for number in range(count):
        original = originals[number % len(originals)]
        images.append(dict(original, id=number))
        for box in labels["annotations"]:
            if box["image_id"] == original["id"]:
                boxes.append(dict(box, image_id=number, id=len(boxes) + 1))

    text = json.dumps(labels | dict(images=images, annotations=boxes))
    (root / "annotations").mkdir(parents=True)
    for split in ("train2017", "val2017"):
        (root / split).symlink_to(photo_folder.resolve())
        (root / f"annotations/instances_{split}.json").write_text(text)


def _write_segmentation(photos: list[Path], root: Path, count: int) -> None:
    """Write the photos at Cityscapes' size and in its layout, with masks of random squares."""
    for kind in ("leftImg8bit", "gtFine"):
        (root / kind / "train/city").mkdir(parents=True)
        (root / kind / "val").symlink_to("train")

    random = np.random.default_rng(0)
    for number, photo in enumerate(photos[:DISTINCT_FRAMES]):
        frame = cv2.resize(cv2.imread(str(photo)), CITYSCAPES_SIZE)
        squares = random.integers(0, CITYSCAPES_CLASSES, (8, 16), np.uint8)
        mask = cv2.resize(squares, CITYSCAPES_SIZE, interpolation=cv2.INTER_NEAREST)
        for name, pixels in ((FRAME_FILE, frame), (MASK_FILE, mask)):
            file = root / name.format(number)
            cv2.imwrite(str(file), pixels)
            for repeat in range(number + DISTINCT_FRAMES, count, DISTINCT_FRAMES):
                (root / name.format(repeat)).symlink_to(file)
