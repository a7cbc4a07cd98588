"""What `test` reports, what `info` says, and the labels that `predict` writes."""

import json
import shutil
from collections import Counter

import lxml.html
import numpy as np
import pytest
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch.utils.flop_counter import FlopCounterMode

from shufflenet_backbone import Predictor, evaluate, export
from shufflenet_backbone.data.formats.annotations import BOX
from shufflenet_backbone.detection import mistakes
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.inference.trained import Trained
from shufflenet_backbone.reports.page import Page
from shufflenet_backbone.tasks.pixel_model import as_batch
from shufflenet_backbone.tasks.report import Example, Report
from shufflenet_runtime import Model
from shufflenet_runtime.results import Boxes
from tests.support import TASKS, photo, run, save_image, succeed, train_arguments, write_tiny_data


def judged(objects, detections):
    truth = np.zeros(len(objects), BOX)
    truth["label"], truth["box"] = [row[0] for row in objects], np.reshape([row[1:] for row in objects], (-1, 4))
    rows = np.reshape(detections, (-1, 6))
    return mistakes.judge(truth, Boxes(rows[:, 2:], rows[:, 0], rows[:, 1].astype(int)))


def test_each_kind_of_error_in_a_worked_example():
    objects = [(0, 0, 0, 10, 10), (1, 20, 0, 30, 10), (0, 40, 0, 50, 10), (0, 60, 0, 70, 10)]
    detections = {
        mistakes.DUPLICATE: (0.8, 0, 0, 0, 10, 10),
        mistakes.RIGHT: (0.9, 0, 1, 0, 10, 10),
        mistakes.WRONG_CLASS: (0.7, 0, 20, 0, 30, 10),
        mistakes.LOOSE: (0.6, 0, 40, 0, 43, 10),
        mistakes.BACKGROUND: (0.5, 1, 60, 0, 63, 10),
    }
    result = judged(objects, list(detections.values()))
    assert result.kinds.tolist() == sorted(detections, key=lambda kind: -detections[kind][0])
    assert result.missed().tolist() == [3] and result.above(0.65).missed().tolist() == [2, 3]


def test_the_threshold_parts_objects_from_false_alarms_on_empty_photos():
    with_objects = [judged([(0, 0, 0, 9, 9)], [(score, 0, 0, 0, 9, 9)]) for score in np.linspace(0.6, 0.9, 30)]
    empty = [judged([], [(score, 0, 0, 0, 9, 9)]) for score in np.linspace(0.1, 0.44, 30)]
    assert mistakes.best_threshold(with_objects + empty) == pytest.approx(0.52, abs=0.015)
    assert mistakes.best_threshold(empty) is None


def test_a_stored_threshold_is_the_default_everywhere(checkpoints, tmp_path):
    content = torch.load(checkpoints["detection"], weights_only=True)
    meta = content["meta"]
    decoder = meta["spec"]["decoder"]
    assert 0.1 <= decoder["score_threshold"] == meta["metrics"]["coco/score_threshold"] <= 0.9
    scores = Predictor(checkpoints["detection"], engine="torch")(photo(0), 0.01).scores
    decoder["score_threshold"] = float(scores[2] + scores[3]) / 2
    torch.save(content, file := tmp_path / "chosen.pth")
    for model in Predictor(file, engine="torch"), Model(export(file, "onnx", tmp_path / "onnx").folder):
        assert len(model(photo(0)).scores) == 3

    del meta["spec"]  # as in older checkpoints, which have their threshold among the metrics, or have none
    meta["metrics"]["coco/score_threshold"] = 0.55
    torch.save(content, file)
    assert Trained.read(file).score_threshold == 0.55
    del meta["metrics"]["coco/score_threshold"]
    torch.save(content, file)
    assert Trained.read(file).score_threshold == 0.3


@pytest.mark.parametrize("task", TASKS)
def test_the_report_agrees_with_the_models_own_predictions(checkpoints, tiny_data, tmp_path, task):
    figures = evaluate(checkpoints[task], tiny_data[task], work_dir=tmp_path, engine="torch")
    report, model = json.loads((tmp_path / "report.json").read_text()), Predictor(checkpoints[task], engine="torch")
    counts = {(row["truth"], row["predicted"]): row["count"] for row in report["confusion"]}
    right = sum(count for (truth, found), count in counts.items() if truth == found)
    assert report["figures"] == figures
    if task == "detection":
        found = model(list((tiny_data[task] / "images/val").iterdir()))
        assert sum(count for (truth, _), count in counts.items() if truth) == 10
        assert sum(count for (_, name), count in counts.items() if name) == sum(len(each.scores) for each in found)
    else:
        accuracy = next(value for name, value in figures.items() if name.endswith(("top1", "aAcc")))
        assert 100 * right / sum(counts.values()) == pytest.approx(accuracy, abs=0.01)
    page = lxml.html.parse(tmp_path / "report.html")
    assert all(link.startswith("data:") for _, _, link, _ in page.getroot().iterlinks())
    assert len(page.xpath("//figure/img")) == 2 * len(report["worst"])


def test_names_stay_text_in_the_page(tmp_path):
    names = ["<script>alert(1)<", "a&b $worst", '"><img src=x>']
    data = write_tiny_data("classification", tmp_path / "<b>data", names)
    for file in list(data.glob("val/*/*")):
        file.rename(file.with_name(f"<script>{file.name}"))
    succeed(*train_arguments("classification", data, tmp_path / "run"))
    succeed("test", tmp_path / "run/best.pth", "--work-dir", tmp_path / "report")
    page = lxml.html.parse(tmp_path / "report/report.html")
    assert not page.xpath("//script | //img[@src='x']") and set(names) <= set(page.xpath("//th/text()"))
    assert page.xpath("//figcaption/b/text()")[0].partition("/")[2].startswith("<script>val")


def test_no_part_of_a_report_becomes_markup_or_a_template(tmp_path):
    text = "<u>{{ 1 + 1 }}&amp;"
    nothing_found = Boxes(np.zeros((0, 4)), np.zeros(0), np.zeros(0, int))
    example = Example(str(save_image(tmp_path / f"{text}.png", photo(0))), text, nothing_found, nothing_found)
    report = Report(text, text, Counter({(0, 0): 1}), [example], errors={text: 1}, legend=text)
    Page(report, {text: 0.5}, [text], None).write(tmp_path, title=text)
    page = lxml.html.parse(tmp_path / "report.html")
    assert not page.xpath("//u")
    # Twice each for the title, the unit and the example, three times for the class, and once for each of the rest.
    assert page.getroot().text_content().count(text) == 13


def test_pycocotools_gives_the_same_score_from_the_results_file(checkpoints, tiny_data, tmp_path):
    data, file = tiny_data["detection"], tmp_path / "results.json"
    figures = evaluate(checkpoints["nanodet"], data, results_json=file, engine="torch")
    truth = COCO(data / "val.json")
    truth.dataset["info"] = {}
    theirs = COCOeval(truth, truth.loadRes(str(file)), "bbox")
    theirs.evaluate(), theirs.accumulate(), theirs.summarize()
    assert figures["coco/mAP"] == pytest.approx(theirs.stats[0], abs=1e-4) and theirs.stats[0] > 0
    assert run("test", checkpoints["nanodet"], "--results-json", file) != 0


@pytest.mark.parametrize("format", ["coco", "yolo", "voc"])
def test_pre_labels_read_back_exactly(checkpoints, tmp_path, format):
    for number, name in enumerate(["a.jpg", "a.png", "test/a.jpg", "test_a.jpg", "é & b.png"]):
        save_image(tmp_path / "photos" / name, photo(number, 90)[:70], orientation=6 if number == 2 else None)
    save_image(tmp_path / "photos/stack.tif", photo(8), save_all=True, append_images=[Image.fromarray(photo(9))])
    flags = "--labels", format, "--out", tmp_path / "out", "--score-threshold", 0.05, "--engine", "torch"
    succeed("predict", checkpoints["detection"], tmp_path / "photos", *flags)
    predicted = json.loads((tmp_path / "out/predictions.json").read_text())["images"]
    wanted = sorted(sorted((each["class"], *each["box"]) for each in image["detections"]) for image in predicted)
    data = BoxData(data_root=str(shutil.move(tmp_path / "out/labelled", tmp_path / "moved")), hold_out=False)
    found = [
        sorted((data.classes[row["label"]], *row["box"].astype(float).round(2).tolist()) for row in rows)
        for rows in (data.boxes[data.boxes["image"] == image] for image in range(len(data)))
    ]
    assert sorted(found) == wanted and all(wanted)


def test_info_agrees_with_pytorchs_counts(checkpoints, tmp_path, capsys):
    folder = export(file := checkpoints["classification"], "onnx", tmp_path / "onnx").folder
    capsys.readouterr()
    succeed("info", file, folder, "--json")
    first, second = json.loads(capsys.readouterr().out).values()
    model = Predictor(file, engine="torch").model
    with FlopCounterMode(display=False) as counter:
        model.network(as_batch(np.zeros((*first["input"][::-1], 3), np.uint8)))
    for facts in first, second:
        assert facts["multiply_adds"] == pytest.approx(counter.get_total_flops() / 2, rel=0.02)
        assert facts["parameters"] == sum(parameter.numel() for parameter in model.parameters())
        assert facts["scores"] == pytest.approx(torch.load(file, weights_only=True)["meta"]["metrics"])
    assert set(first["ms"]) == {"fp32", "int8"}
    succeed("info", folder)
    assert "multiply-adds" in capsys.readouterr().out


@pytest.mark.parametrize("seed", range(5))
def test_captions_leave_small_objects_in_view(seed):
    corners = np.random.default_rng(seed).permutation(np.mgrid[20:380:24, 20:380:24].reshape(2, -1).T)[:70]
    found = Boxes(np.hstack([corners, corners + 16]).astype(float), np.linspace(0.9, 0.4, 70), np.zeros(70, int))
    drawn = found.draw(np.zeros((400, 400, 3), np.uint8), ["platelet"]).any(2)
    assert not any(drawn[y + 4 : y + 13, x + 4 : x + 13].any() for x, y in corners)
    assert drawn.sum() > 1.5 * 70 * (17**2 - 13**2)  # more than the outlines
