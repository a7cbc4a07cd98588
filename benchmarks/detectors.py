"""Our COCO detector beside other small ones: mAP against milliseconds on one thread, each on its fastest runtime."""

import argparse
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import onnx
import onnx.compose
import onnx.version_converter
import torch
from matplotlib.figure import Figure
from onnxruntime.tools.onnx_model_utils import make_input_shape_fixed
from scipy.special import softmax

from shufflenet_backbone import Predictor, evaluate
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.weights.imagenet import MEAN, STD
from shufflenet_runtime import Boxes
from shufflenet_runtime.results import suppress

from .jobs import peer_runners
from .peers import Peers, Runner, fastest
from .timing import interleaved, print_header, print_row

SIDE = 416
Detect = Callable[[Runner, np.ndarray], Boxes]  # from a BGR image


class Row(NamedTuple):
    name: str
    runtime: str
    mAP: float
    ms: float


def as_input(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], np.float32)


def cells(strides: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """The column and row of every cell of every level, and its stride."""
    grids = [np.indices((-(-SIDE // stride),) * 2)[::-1].reshape(2, -1).T for stride in strides]
    return np.concatenate(grids), np.repeat(strides, list(map(len, grids)))[:, None]


def best_boxes(corners: np.ndarray, scores: np.ndarray, least_score: float, iou_threshold: float) -> Boxes:
    places, labels = np.nonzero(scores > least_score)
    found = Boxes(corners[places], scores[places, labels], labels).take(np.argsort(-scores[places, labels])[:3000])
    return found.take(suppress(found.boxes, found.labels, iou_threshold, 100))


def picodet(run: Runner, image: np.ndarray) -> Boxes:
    outputs = run(
        as_input((cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)[..., ::-1] - np.array(MEAN)) / STD)
    )
    scores, bins = (np.concatenate(part, 1)[0] for part in (outputs[:4], outputs[4:]))
    places, strides = cells((8, 16, 32, 64))
    distances = softmax(bins.reshape(-1, 4, 8), 2) @ np.arange(8) * (-1, -1, 1, 1)
    corners = ((np.tile(places, 2) + 0.5 + distances) * strides / SIDE).clip(0, 1)
    return best_boxes(corners * np.tile(image.shape[1::-1], 2), scores, 0.025, 0.6)


def yolox(run: Runner, image: np.ndarray) -> Boxes:
    scale, canvas = SIDE / max(image.shape), np.full((SIDE, SIDE, 3), 114, np.uint8)
    small = cv2.resize(image, (int(image.shape[1] * scale), int(image.shape[0] * scale)))
    canvas[: small.shape[0], : small.shape[1]] = small
    rows, (places, strides) = run(as_input(canvas))[0][0], cells((8, 16, 32))
    centres, halves = (rows[:, :2] + places) * strides, np.exp(rows[:, 2:4]) * strides / 2
    return best_boxes(np.hstack([centres - halves, centres + halves]) / scale, rows[:, 4:5] * rows[:, 5:], 0.01, 0.65)


def deim(run: Runner, image: np.ndarray) -> Boxes:
    labels, corners, scores = (each[0] for each in run(as_input(cv2.resize(image, (SIDE, SIDE))[..., ::-1] / 255)))
    return Boxes(corners / SIDE * np.tile(image.shape[1::-1], 2), scores, labels)


RIVALS: dict[str, tuple[str, Detect]] = {
    "PicoDet-S": ("picodet_s_416_coco.onnx", picodet),
    "YOLOX-Nano": ("yolox_nano.onnx", yolox),
    "DEIMv2-Femto": ("deimv2_hgnetv2_femto_coco.onnx", deim),
}


def with_one_input(file: Path) -> onnx.ModelProto:
    """Its weights, and DEIM's image size, become constants, which lets each runtime fold them."""
    model = onnx.load(file)
    graph = model.graph
    if any(each.name == "orig_target_sizes" for each in graph.input):
        graph.initializer.append(onnx.numpy_helper.from_array(np.array([[SIDE, SIDE]]), "orig_target_sizes"))
    del graph.input[1:]
    for node in graph.node:
        node.input[:] = ["input" if name == graph.input[0].name else name for name in node.input]
    graph.input[0].name, model.ir_version = "input", max(model.ir_version, 8)
    make_input_shape_fixed(graph, "input", [1, 3, SIDE, SIDE])
    return onnx.version_converter.convert_version(model, 17)  # quantising by channel needs 13


def score(detect: Callable[[np.ndarray], Boxes], data: BoxData) -> float:
    metric = BoxMetric()
    metric.dataset_meta = data.metainfo
    found = [(data.boxes_of(row), *detect(cv2.imread(os.fsdecode(path)))) for row, path in enumerate(data.paths)]
    return metric.compute_metrics(found)["mAP"]


def plot(rows: Sequence[Row], path: Path) -> None:
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        ours = row.runtime.startswith("our")
        axes.plot(row.ms, row.mAP, "o", color="C1" if ours else "C0", markersize=9)
        place = dict(xytext=(0, 9 if ours or row.name == "DEIMv2-Femto" else -26), textcoords="offset points")
        axes.annotate(f"{row.name}\n{row.runtime}", (row.ms, row.mAP), ha="center", fontsize=8, **place)
    axes.set(xlabel="ms on one thread", ylabel="mAP on 281 COCO images", xlim=(0, 1.15 * max(row.ms for row in rows)))
    axes.margins(y=0.25)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("rivals", type=Path, help="the folder of their ONNX files")
    parser.add_argument("coco", type=Path, help="COCO data to score on")
    parser.add_argument("--calibration-root", type=Path, required=True, help="other images")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    data, images = BoxData(data_root=options.coco, split="val"), torch.randn(1, 3, SIDE, SIDE)
    runs, scores = {}, {}
    for precision in ("fp32", "int8"):
        settings = dict(engine="kernels", precision=precision, calibration_root=options.calibration_root)
        key, model = (
            ("NanoDet-Plus", f"our {precision.upper()}"),
            Predictor(options.detector, threads=1, **settings).model,
        )
        scores[key] = evaluate(options.detector, options.coco, **settings)["coco/mAP"]
        runs[key] = partial(model.stand_in, torch.zeros(1, SIDE, SIDE, 3, dtype=torch.uint8).permute(0, 3, 1, 2))
    with tempfile.TemporaryDirectory() as scratch:
        runners = {
            "NanoDet-Plus": peer_runners(
                Predictor(options.detector, engine="torch").model, images, Path(scratch), 1, True
            )
        }
        in_fp32 = {"NanoDet-Plus": scores["NanoDet-Plus", "our FP32"]}
        for name, (file, detect) in RIVALS.items():
            (folder := Path(scratch, name)).mkdir()
            runners[name] = Peers.of_onnx(with_one_input(options.rivals / file), images.numpy(), folder).runners(1)
            in_fp32[name] = score(partial(detect, runners[name]["ONNX Runtime FP32"]), data)
    runs |= {(name, peer): partial(run, images.numpy()) for name, each in runners.items() for peer, run in each.items()}
    ms = interleaved(runs)

    rows = [Row(*key, 100 * mAP, ms[key]) for key, mAP in scores.items()]
    for name, mAP in in_fp32.items():
        runtime = fastest({peer: ms[name, peer] for peer in runners[name]})
        rows.append(Row(name, runtime, 100 * mAP, ms[name, runtime]))
    print_header("At 416x416", "Runtime", "mAP", "ms")
    for row in sorted(rows, key=lambda row: row.ms):
        print_row(row.name, row.runtime, f"{row.mAP:.1f}", row.ms)
    if options.plot:
        plot(rows, options.plot)


if __name__ == "__main__":
    main()
