"""Hundreds of objects in an image, and thousands of classes."""

import contextlib
import io
import json
import subprocess

import numpy as np
import onnxruntime
import pytest
import torch
from mmengine.structures import InstanceData
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from shufflenet_backbone import Predictor
from shufflenet_backbone.data.formats.annotations import BOX
from shufflenet_backbone.detection import overlaps
from shufflenet_backbone.detection.anchors import ssd_strides
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.runs.planning import prepare_training
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_runtime import Model
from tests.detection.test_anchor_free import coco_model
from tests.support import peak_megabytes_added, photo, succeed, train_arguments, write_yolo_photos


def random_results(seed, images, objects, detections, classes):
    random, results = np.random.default_rng(seed), []
    for _ in range(images):
        truth = np.zeros(count := random.integers(objects // 2, objects + 1), BOX)
        sized = np.column_stack([random.uniform(0, 150, (count, 2)), np.exp(random.uniform(2, 5, (count, 2)))])
        truth["box"], truth["area"] = sized.reshape(-1, 2, 2).cumsum(1).reshape(-1, 4), sized[:, 2:].prod(1)
        truth["label"], truth["crowd"] = random.integers(classes, size=count), random.random(count) < 0.1
        near = random.integers(count, size=detections)
        boxes = (sized[near] * random.uniform(0.9, 1.1, (detections, 4))).reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        labels = np.where(
            random.random(detections) < 0.7, truth["label"][near], random.integers(classes, size=detections)
        )
        results.append((truth, boxes, random.random(detections).round(2), labels))
    return results


def figures(results, classes):
    metric = BoxMetric()
    metric.dataset_meta = dict(classes=list(map(str, range(classes))))
    return {name: value for name, value in metric.compute_metrics(results).items() if name != "mAP_stderr"}


def pycocotools_on(results, classes, limit=100):
    def records(image, boxes, labels, **columns):
        sized = np.column_stack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
        columns = {name: column.tolist() for name, column in dict(columns, bbox=sized, category_id=labels).items()}
        return [dict(zip(columns, row, strict=True), image_id=image) for row in zip(*columns.values(), strict=True)]

    truths, found = [], []
    for image, (truth, boxes, scores, labels) in enumerate(results):
        truths += records(image, truth["box"], truth["label"], area=truth["area"], iscrowd=truth["crowd"] * 1)
        found += records(image, boxes, labels, score=scores)
    with contextlib.redirect_stdout(io.StringIO()):
        ground = COCO()
        ground.dataset = dict(
            images=[dict(id=number) for number in range(len(results))],
            categories=[dict(id=number) for number in range(classes)],
            annotations=[dict(truth, id=number) for number, truth in enumerate(truths, 1)],
        )
        ground.createIndex()
        evaluation = COCOeval(ground, ground.loadRes(found), "bbox")
        evaluation.params.maxDets[-1] = limit
        for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
            step()
    return evaluation


@pytest.mark.parametrize(("seed", "objects", "detections", "classes"), [(0, 4, 20, 9), (1, 30, 60, 3), (2, 60, 150, 1)])
def test_cocos_figures_are_those_of_pycocotools(seed, objects, detections, classes):
    results = random_results(seed, 8, objects, detections, classes)
    assert list(figures(results, classes).values()) == pytest.approx(pycocotools_on(results, classes).stats, abs=1e-9)


def test_every_detection_counts_where_objects_pass_cocos_limit():
    results = random_results(0, 2, 260, 300, 1)
    precision = pycocotools_on(results, 1, limit=1000).eval["precision"]
    assert figures(results, 1)["mAP"] == pytest.approx(precision[..., 0, -1].mean())
    perfect = [(truth, truth["box"], np.ones(len(truth)), truth["label"]) for truth, *_ in results]
    assert (figures(perfect, 1)["mAP"], figures(perfect, 1)["AR_all"]) == (1, 1)


def test_memory_follows_the_boxes():
    setup = "from tests.detection.test_crowded_images import *\nresults = random_results(0, 5000, 12, 100, 1200)"
    work = "figures(results, 1200); figures(random_results(0, 3, 2000, 4000, 1), 1)"
    assert (
        peak_megabytes_added(setup, f"{work}; loss_on('anchorfree', 2000, 640); loss_on('ssdlite', 2000, 640)") < 1000
    )


def loss_on(name, objects, side):
    torch.manual_seed(0)
    head = coco_model(name).bbox_head
    sides = [-(-side // stride[0]) for stride in head.prior_generator.strides]
    each = head.prior_generator.num_base_priors[0]
    maps = [[torch.randn(4, each * values, n, n) for n in sides] for values in (head.cls_out_channels, 4)]
    corners = (side - 40) * torch.rand(4, objects, 2)
    boxes = torch.cat([corners, corners + 8 + 30 * torch.rand_like(corners)], 2)
    truths = [InstanceData(bboxes=own, labels=torch.randint(80, (objects,))) for own in boxes]
    return head.loss_by_feat(*maps, truths, [{}] * 4, [truth[:5] for truth in truths])


@pytest.mark.parametrize("name", ["anchorfree", "ssdlite"])
def test_assigning_in_blocks_changes_nothing(name, monkeypatch):
    whole = loss_on(name, 40, 128)
    monkeypatch.setattr(overlaps, "PAIRS_AT_ONCE", 2500)
    torch.testing.assert_close(loss_on(name, 40, 128), whole)


def test_the_limit_follows_the_data_and_is_the_same_everywhere(tmp_path):
    rows = "\n".join(f"{x % 2} {(x + 0.5) / 16} {(y + 0.5) / 16} .05 .05" for x, y in np.ndindex(16, 16))
    data = write_yolo_photos(tmp_path / "data", rows, "names: [a, b]", image=lambda number: photo(number, 256))
    succeed(*train_arguments("detection", data, tmp_path, "--image-size", 256))
    sample, flags = data / "images/val/1000.png", ["--score-threshold", 0.01]
    for format in ("onnx", "native"):
        succeed(
            "export", tmp_path / "best.pth", "--format", format, "--out", tmp_path / format, "--sample", sample, *flags
        )
    wanted = Predictor(tmp_path / "best.pth", score_threshold=0.01)(sample)
    assert len(wanted.boxes) == json.loads((tmp_path / "onnx/model.json").read_text())["decoder"]["most_boxes"] == 512
    pixels = np.stack([Image.open(sample)] * 2)
    (rows,) = onnxruntime.InferenceSession(tmp_path / "onnx/model.onnx").run(None, dict(pixels=pixels))
    script = "cc -O2 example.c libmodel.a -lm && ./a.out sample.ppm"
    printed = subprocess.check_output(script, shell=True, cwd=tmp_path / "native", text=True).splitlines()
    for scores in (
        Model(tmp_path / "native")(sample).scores,
        rows[rows[:, 0] == 0, 2],
        rows[rows[:, 0] == 1, 2],
        [float(line.split()[0]) for line in printed],
    ):
        np.testing.assert_allclose(scores, wanted.scores, atol=1e-3)


def test_coco_keeps_its_limit_and_its_mirroring(real_data, tmp_path):
    config = read_config("anchorfree_shufflenet_g2_coco", dict(work_dir=str(tmp_path)))
    config = prepare_training(config, str(real_data / "coco")).cfg
    _, _, crop, jitter, _ = config.train_dataloader.dataset.pipeline
    assert (config.model.test_cfg.max_per_img, crop.flip, jitter.swap_channels) == (100, 0.5, True)


@pytest.mark.parametrize("size", [(512, 512), (640, 384)])
def test_ssds_anchors_span_the_input_at_any_size(size, tiny_data, tmp_path):
    assert ssd_strides((320, 320), 6) == [16, 32, 64, 107, 160, 320]  # as MMDet's config has them
    succeed(*train_arguments("detection", tiny_data["detection"], tmp_path, options=["fitted_anchors=0"]))
    model = Predictor(tmp_path / "best.pth", cfg_options=dict(image_size=size), engine="torch").model
    maps, _ = model.network(torch.zeros(1, 3, *size[::-1]))
    for anchors in model.bbox_head.prior_generator.grid_priors([level.shape[2:] for level in maps], device="cpu"):
        assert anchors.view(-1, 2).mean(0).tolist() == pytest.approx(np.divide(size, 2), abs=2)
