"""Reading an annotation file of COCO's size, and scoring 5,000 images, beside MMDet and pycocotools."""

import contextlib
import io
import json
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.datasets import CocoDataset
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shufflenet_backbone.data.formats.annotations import BOX
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.metric import BoxMetric

from .timing import in_new_process, megabytes, print_header, print_row

IMAGES, BOXES, CLASSES = 118_000, 860_000, CocoDataset.METAINFO["classes"]


def write_annotations(root: Path) -> None:
    """With polygons of 24 points, as COCO's have on average, and a JPEG for every image."""
    random = np.random.default_rng(0)
    (root / "train").mkdir()
    for number in range(IMAGES):
        if number % 50_000 == 0:  # a file may have only so many links
            Image.new("RGB", (640, 480)).save(original := root / f"train/{number}.jpg")
        else:
            (root / f"train/{number}.jpg").hardlink_to(original)
    polygon = [random.uniform(0, 480, 48).round(2).tolist()]
    columns = (
        random.integers(IMAGES, size=BOXES),
        random.integers(80, size=BOXES),
        random.uniform(5, 230, (BOXES, 4)).round(2),
    )
    content = dict(
        images=[dict(id=number, file_name=f"{number}.jpg", width=640, height=480) for number in range(IMAGES)],
        categories=[dict(id=label, name=name) for label, name in enumerate(CLASSES)],
        annotations=[
            dict(
                id=number,
                image_id=image,
                category_id=label,
                bbox=box,
                area=box[2] * box[3],
                iscrowd=0,
                segmentation=polygon,
            )
            for number, (image, label, box) in enumerate(zip(*(column.tolist() for column in columns), strict=True))
        ],
    )
    (root / "train.json").write_text(json.dumps(content))


def load(root: Path, stock: bool) -> tuple[float, float, float]:
    """Seconds; megabytes added at the peak; and megabytes that a forked worker copies in an epoch."""
    before, start = megabytes("VmRSS"), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        data = (
            CocoDataset(data_root=str(root), ann_file="train.json", data_prefix=dict(img="train"))
            if stock
            else BoxData(data_root=root, hold_out=False)
        )
    seconds, peak, copied = (time.perf_counter() - start, megabytes("VmHWM") - before, multiprocessing.Value("d"))

    def epoch() -> None:
        for index in range(len(data)):
            data.get_data_info(index)
        copied.value = megabytes("Private_Dirty")

    worker = multiprocessing.get_context("fork").Process(target=epoch)
    worker.start()
    worker.join()
    return seconds, peak, copied.value


def evaluate() -> tuple[float, float]:
    random, results, truths, detections = np.random.default_rng(0), [], [], []
    for image in range(5000):
        truth = np.zeros(7, BOX)
        sized, truth["label"] = random.uniform(5, 230, (7, 4)), random.integers(80, size=7)
        truth["box"], truth["area"] = sized.reshape(-1, 2, 2).cumsum(1).reshape(-1, 4), sized[:, 2:].prod(1)
        near = random.integers(7, size=100)
        boxes, scores = sized[near] * random.uniform(0.8, 1.2, (100, 4)), random.random(100)
        labels = np.where(random.random(100) < 0.6, truth["label"][near], random.integers(80, size=100))
        results.append((truth, boxes.reshape(-1, 2, 2).cumsum(1).reshape(-1, 4), scores, labels))
        for box, label in zip(sized.tolist(), truth["label"].tolist(), strict=True):
            truths.append(
                dict(id=len(truths) + 1, image_id=image, category_id=label, bbox=box, area=box[2] * box[3], iscrowd=0)
            )
        rows = zip(boxes.tolist(), labels.tolist(), scores.tolist(), strict=True)
        detections += [dict(image_id=image, category_id=label, bbox=box, score=score) for box, label, score in rows]

    metric, start = BoxMetric(), time.perf_counter()
    metric.dataset_meta = dict(classes=CLASSES)
    ours, middle = metric.compute_metrics(results), time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        ground: Any = COCO()
        ground.dataset = dict(
            images=[{"id": i} for i in range(5000)], categories=[{"id": i} for i in range(80)], annotations=truths
        )
        ground.createIndex()
        stock = COCOeval(ground, ground.loadRes(detections), "bbox")
        for step in (stock.evaluate, stock.accumulate, stock.summarize):
            step()
    np.testing.assert_allclose(list(ours.values()), stock.stats, atol=1e-6)
    return time.perf_counter() - middle, middle - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(write_annotations, Path(folder))
        stock, first, ours = (in_new_process(load, Path(folder), stock) for stock in (True, False, False))
    print_header("", "Stock", "Ours", "Ratio")
    print_row("Loading for the first time, s", stock[0], first[0], stock[0] / first[0])
    names = "Loading, s", "Peak memory added, MB", "Copied by each worker, MB", "Scoring, s"
    for name, (theirs, mine) in zip(names, [*zip(stock, ours, strict=True), evaluate()], strict=True):
        print_row(name, theirs, mine, theirs / mine)


if __name__ == "__main__":
    main()
