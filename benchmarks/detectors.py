"""Compare our COCO detector with other small ones: mAP against time on one thread, each on its fastest runtime."""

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
import torch
from matplotlib.figure import Figure

from shufflenet_backbone import Predictor, evaluate
from shufflenet_backbone.detection.dataset import BoxData
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_runtime import Boxes

from .peer_jobs import peer_runners
from .peers import Peers, calls_on
from .rival_detectors import RIVALS, SIDE, with_one_input
from .tables import print_header, print_row
from .timing import interleaved

OUR_DETECTOR = "NanoDet-Plus"
OUR_RUNTIMES = {"fp32": "our FP32", "int8": "our INT8"}


class Entry(NamedTuple):
    """A detector that gets one row of the table, on whichever of its runtimes proves fastest."""

    name: str
    mAP: float  # from 0 to 1. With peers, this is the score in FP32, whatever precision is timed
    calls: dict[str, Callable[[], object]]  # by runtime


class Row(NamedTuple):
    """A row of the table, and a point of the plot."""

    name: str
    runtime: str
    mAP: float  # from 0 to 100
    ms: float


def _on_our_kernels(detector: Path, precision: str, coco: Path, calibration_root: Path) -> Entry:
    """Score our detector on our kernels at one precision, and return its entry."""
    settings = dict(engine="kernels", precision=precision, calibration_root=calibration_root)
    model = Predictor(detector, threads=1, **settings).model
    scores = evaluate(detector, coco, **settings)
    pixels = torch.zeros(1, SIDE, SIDE, 3, dtype=torch.uint8).permute(0, 3, 1, 2)
    return Entry(OUR_DETECTOR, scores["coco/mAP"], {OUR_RUNTIMES[precision]: partial(model.stand_in, pixels)})


def _rival_on_peers(name: str, rivals_folder: Path, data: BoxData, images: np.ndarray, folder: Path) -> Entry:
    """Load a rival into the peers, score it in FP32, and return its entry."""
    rival = RIVALS[name]
    model = with_one_input(rivals_folder / rival.file_name)
    folder.mkdir()
    runners = Peers.of_onnx(model, images, folder).runners(threads=1)
    mAP = _score(partial(rival.detect, runners["ONNX Runtime FP32"]), data)
    return Entry(name, mAP, calls_on(images, runners))


def _score(detect: Callable[[np.ndarray], Boxes], data: BoxData) -> float:
    """Return the mAP of a function from a BGR image to its boxes."""
    results = []
    for index, path in enumerate(data.paths):
        boxes, scores, labels = detect(cv2.imread(os.fsdecode(path)))
        results.append((data.boxes_of(index), boxes, scores, labels))
    metric = BoxMetric()
    metric.dataset_meta = data.metainfo
    return metric.compute_metrics(results)["mAP"]


def _timed_rows(entries: Sequence[Entry]) -> list[Row]:
    """Time every entry on all its runtimes, and return each entry's row."""
    contenders = {}
    for entry in entries:
        for runtime, call in entry.calls.items():
            contenders[entry.name, runtime] = call
    ms = interleaved(contenders)

    rows = []
    for entry in entries:
        ms_by_runtime = {runtime: ms[entry.name, runtime] for runtime in entry.calls}
        runtime = min(ms_by_runtime, key=ms_by_runtime.__getitem__)
        rows.append(Row(entry.name, runtime, 100 * entry.mAP, ms_by_runtime[runtime]))
    return rows


def _plot(rows: Sequence[Row], path: Path) -> None:
    """Draw each row as a labelled point."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        is_ours = row.runtime in OUR_RUNTIMES.values()
        axes.plot(row.ms, row.mAP, "o", color="C1" if is_ours else "C0", markersize=9)
        is_labelled_above = is_ours or row.name == "DEIMv2-Femto"  # so that no two labels overlap
        axes.annotate(
            f"{row.name}\n{row.runtime}",
            (row.ms, row.mAP),
            ha="center",
            fontsize=8,
            xytext=(0, 9 if is_labelled_above else -26),
            textcoords="offset points",
        )
    slowest_ms = max(row.ms for row in rows)
    axes.set(xlabel="ms on one thread", ylabel="mAP on 281 COCO images", xlim=(0, 1.15 * slowest_ms))
    axes.margins(y=0.25)
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)


def main() -> None:
    """Print a table of the detectors, with the fastest first."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("rivals", type=Path, help="the folder of their ONNX files")
    parser.add_argument("coco", type=Path, help="COCO data to score on")
    parser.add_argument("--calibration-root", type=Path, required=True, help="other images")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    data = BoxData(data_root=options.coco, split="val")
    images = torch.randn(1, 3, SIDE, SIDE)
    ours_fp32 = _on_our_kernels(options.detector, "fp32", options.coco, options.calibration_root)
    ours_int8 = _on_our_kernels(options.detector, "int8", options.coco, options.calibration_root)
    entries = [ours_fp32, ours_int8]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        model = Predictor(options.detector, engine="torch").model
        runners = peer_runners(model, images, folder, threads=1)
        entries.append(Entry(OUR_DETECTOR, ours_fp32.mAP, calls_on(images.numpy(), runners)))
        for name in RIVALS:
            entries.append(_rival_on_peers(name, options.rivals, data, images.numpy(), folder / name))
    rows = _timed_rows(entries)

    print_header(f"At {SIDE}x{SIDE}", "Runtime", "mAP", "ms")
    for row in sorted(rows, key=lambda row: row.ms):
        print_row(row.name, row.runtime, f"{row.mAP:.1f}", row.ms)
    if options.plot:
        _plot(rows, options.plot)


if __name__ == "__main__":
    main()
