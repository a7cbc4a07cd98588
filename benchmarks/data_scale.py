"""Time reading an annotation file of COCO's size beside MMDet, and scoring 5,000 images beside pycocotools."""

import contextlib
import io
import json
import multiprocessing
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from mmdet.datasets import CocoDataset
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shufflenet_backbone.data.formats.annotations import BOX
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.metric import BoxMetric

from .processes import in_new_process, megabytes
from .tables import print_header, print_row

CLASSES = CocoDataset.METAINFO["classes"]
TRAINING_IMAGES = 118_000
TRAINING_BOXES = 860_000
POLYGON_POINTS = 24  # as COCO's have on average
LINKS_TO_A_FILE = 50_000  # a file system allows only so many

SCORED_IMAGES = 5000
OBJECTS_AN_IMAGE = 7
DETECTIONS_AN_IMAGE = 100
RIGHT_LABEL_CHANCE = 0.6


class Loading(NamedTuple):
    """What it costs to load a data set."""

    seconds: float
    peak_megabytes: float  # added to the process
    worker_megabytes: float  # copied by a forked worker in one epoch


class Scoring(NamedTuple):
    """The same objects and detections, both as our metric takes them and as pycocotools does."""

    our_results: list[tuple[np.ndarray, ...]]
    coco_objects: list[dict[str, object]]
    coco_detections: list[dict[str, object]]


def _write_data_set(root: Path) -> None:
    """Write an annotation file of random boxes with polygons, and a JPEG for each of its images."""
    (root / "train").mkdir()
    for number in range(TRAINING_IMAGES):
        file = root / f"train/{number}.jpg"
        if number % LINKS_TO_A_FILE == 0:
            Image.new("RGB", (640, 480)).save(file)
            original = file
        else:
            file.hardlink_to(original)

    random = np.random.default_rng(0)
    polygon = random.uniform(0, 480, 2 * POLYGON_POINTS).round(2).tolist()
    image_ids = random.integers(TRAINING_IMAGES, size=TRAINING_BOXES).tolist()
    labels = random.integers(len(CLASSES), size=TRAINING_BOXES).tolist()
    boxes = random.uniform(5, 230, (TRAINING_BOXES, 4)).round(2).tolist()
    annotations = []
    for number, (image_id, label, box) in enumerate(zip(image_ids, labels, boxes, strict=True)):
        annotation = _coco_object(number, image_id, label, box)
        annotation["segmentation"] = [polygon]
        annotations.append(annotation)
    content = dict(
        images=[dict(id=number, file_name=f"{number}.jpg", width=640, height=480) for number in range(TRAINING_IMAGES)],
        categories=[dict(id=label, name=name) for label, name in enumerate(CLASSES)],
        annotations=annotations,
    )
    (root / "train.json").write_text(json.dumps(content))


def _coco_object(object_id: int, image_id: int, label: int, box: list[float]) -> dict[str, object]:
    """Return one annotation in COCO's format."""
    _, _, width, height = box
    return dict(id=object_id, image_id=image_id, category_id=label, bbox=box, area=width * height, iscrowd=0)


def _load(root: Path, library: str) -> Loading:
    """Load the data set with the ``"stock"`` class or with ``"ours"``, and then read all its rows in a worker."""
    megabytes_before = megabytes("VmRSS")
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        if library == "stock":
            data = CocoDataset(data_root=str(root), ann_file="train.json", data_prefix=dict(img="train"))
        else:
            data = BoxData(data_root=root, hold_out=False)
    seconds = time.perf_counter() - start
    peak_megabytes = megabytes("VmHWM") - megabytes_before

    worker_megabytes = multiprocessing.Value("d")

    def read_one_epoch() -> None:
        for index in range(len(data)):
            data.get_data_info(index)
        worker_megabytes.value = megabytes("Private_Dirty")

    worker = multiprocessing.get_context("fork").Process(target=read_one_epoch)
    worker.start()
    worker.join()
    return Loading(seconds, peak_megabytes, worker_megabytes.value)


def _random_scoring() -> Scoring:
    """Return random objects, and detections that are each near one of them."""
    random = np.random.default_rng(0)
    scoring = Scoring([], [], [])
    for image_id in range(SCORED_IMAGES):
        true_boxes = random.uniform(5, 230, (OBJECTS_AN_IMAGE, 4))
        truth = np.zeros(OBJECTS_AN_IMAGE, BOX)
        truth["label"] = random.integers(len(CLASSES), size=OBJECTS_AN_IMAGE)
        truth["box"] = _as_corners(true_boxes)
        truth["area"] = true_boxes[:, 2] * true_boxes[:, 3]

        near_objects = random.integers(OBJECTS_AN_IMAGE, size=DETECTIONS_AN_IMAGE)
        boxes = true_boxes[near_objects] * random.uniform(0.8, 1.2, (DETECTIONS_AN_IMAGE, 4))
        scores = random.random(DETECTIONS_AN_IMAGE)
        has_right_label = random.random(DETECTIONS_AN_IMAGE) < RIGHT_LABEL_CHANCE
        random_labels = random.integers(len(CLASSES), size=DETECTIONS_AN_IMAGE)
        labels = np.where(has_right_label, truth["label"][near_objects], random_labels)

        scoring.our_results.append((truth, _as_corners(boxes), scores, labels))
        for box, label in zip(true_boxes.tolist(), truth["label"].tolist(), strict=True):
            object_id = len(scoring.coco_objects) + 1
            scoring.coco_objects.append(_coco_object(object_id, image_id, label, box))
        for box, label, score in zip(boxes.tolist(), labels.tolist(), scores.tolist(), strict=True):
            scoring.coco_detections.append(dict(image_id=image_id, category_id=label, bbox=box, score=score))
    return scoring


def _as_corners(boxes: np.ndarray) -> np.ndarray:
    """Turn rows of left, top, width and height into rows of left, top, right and bottom."""
    top_left = boxes[:, :2]
    sizes = boxes[:, 2:]
    return np.hstack([top_left, top_left + sizes])


def _score_with_pycocotools(scoring: Scoring) -> COCOeval:
    """Return a finished evaluation. Its ``stats`` are COCO's twelve figures."""
    with contextlib.redirect_stdout(io.StringIO()):
        truth = COCO()
        truth.dataset = dict(
            images=[{"id": image_id} for image_id in range(SCORED_IMAGES)],
            categories=[{"id": label} for label in range(len(CLASSES))],
            annotations=scoring.coco_objects,
        )
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(scoring.coco_detections), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def _time_scoring() -> tuple[float, float]:
    """Return pycocotools' seconds and ours, after checking that the two agree on every figure."""
    scoring = _random_scoring()
    metric = BoxMetric()
    metric.dataset_meta = dict(classes=CLASSES)

    start = time.perf_counter()
    figures = metric.compute_metrics(scoring.our_results)
    our_seconds = time.perf_counter() - start

    start = time.perf_counter()
    evaluation = _score_with_pycocotools(scoring)
    stock_seconds = time.perf_counter() - start

    del figures["mAP_stderr"]  # pycocotools has no such figure
    np.testing.assert_allclose(list(figures.values()), evaluation.stats, atol=1e-6)
    return stock_seconds, our_seconds


def _print_comparison(name: str, stock: float, ours: float) -> None:
    print_row(name, stock, ours, stock / ours)


def main() -> None:
    """Print a table of the costs of loading and of scoring."""
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        in_new_process(_write_data_set, root)
        stock = in_new_process(_load, root, "stock")
        ours_at_first = in_new_process(_load, root, "ours")
        ours = in_new_process(_load, root, "ours")  # this time it finds what the first load cached

    print_header("", "Stock", "Ours", "Ratio")
    _print_comparison("Loading for the first time, s", stock.seconds, ours_at_first.seconds)
    _print_comparison("Loading, s", stock.seconds, ours.seconds)
    _print_comparison("Peak memory added, MB", stock.peak_megabytes, ours.peak_megabytes)
    _print_comparison("Copied by each worker, MB", stock.worker_megabytes, ours.worker_megabytes)
    _print_comparison("Scoring, s", *_time_scoring())


if __name__ == "__main__":
    main()
