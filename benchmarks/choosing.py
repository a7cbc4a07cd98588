"""Compare accuracy against latency for trained checkpoints, and for torchvision's SSDLite-MobileNetV3."""

import argparse
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from shufflenet_backbone import Predictor, evaluate
from shufflenet_backbone.tasks.pixel_model import as_batch

from .peers import Peers, calls_on, fastest
from .tables import print_header, print_row
from .timing import interleaved
from .torchvision_ssdlite import RivalNetwork, train_rival

RIVAL = "torchvision SSDLite-MobileNetV3"
IMAGE_SHAPE = (360, 480, 3)  # each model is timed at the size that it makes of such an image


class Scored(NamedTuple):
    """A checkpoint at one precision: its score, and a call that runs its network."""

    metric: str
    score: float
    call: Callable[[], object]


class Row(NamedTuple):
    """A row of the table, and a pair of points in the plot."""

    name: str
    metric: str  # such as "coco/mAP"
    fp32_score: float
    int8_score: float | None  # the rival has none
    fp32_ms: float
    int8_ms: float  # for the rival, this is its fastest peer's at any precision


def _score(checkpoint: str, precision: str) -> Scored:
    """Score a checkpoint on our kernels, with the validation data of its run."""
    predictor = Predictor(checkpoint, engine="kernels", precision=precision, threads=1)
    metric = predictor.trained.task.score
    scores = evaluate(checkpoint, engine="kernels", precision=precision)
    pixels = as_batch(predictor.spec.resizing(np.zeros(IMAGE_SHAPE, np.uint8)))
    return Scored(metric, scores[metric], partial(predictor.model.stand_in, pixels))


def _measure(checkpoints: list[tuple[str, str]], rival_file: Path | None) -> list[Row]:
    """Return a row for each name and checkpoint, and one for the rival if its result's file is given."""
    models = []
    contenders = {}
    for name, checkpoint in checkpoints:
        fp32 = _score(checkpoint, "fp32")
        int8 = _score(checkpoint, "int8")
        models.append((name, fp32, int8))
        contenders[name, "fp32"] = fp32.call
        contenders[name, "int8"] = int8.call

    with tempfile.TemporaryDirectory() as scratch:
        if rival_file:
            rival_result = torch.load(rival_file)
            images = torch.randn(1, 3, 320, 320)
            network = RivalNetwork(rival_result["classes"]).eval()
            runners = Peers.of_module(network, images, Path(scratch)).runners(threads=1)
            contenders |= calls_on(images.numpy(), runners)
        ms = interleaved(contenders, rounds=25)

    rows = []
    for name, fp32, int8 in models:
        rows.append(Row(name, fp32.metric, fp32.score, int8.score, ms[name, "fp32"], ms[name, "int8"]))
    if rival_file:
        peer_ms = {peer: ms[peer] for peer in runners}
        fp32_peer = fastest(peer_ms, "FP32")
        best_peer = fastest(peer_ms)
        name = f"{RIVAL} ({fp32_peer}; {best_peer})"
        rows.append(Row(name, "coco/mAP", rival_result["mAP"], None, ms[fp32_peer], ms[best_peer]))
    return rows


def _print_table(rows: list[Row]) -> None:
    print_header("Model", "Score", "FP32", "INT8", "FP32 ms", "INT8 ms")
    for row in sorted(rows, key=lambda row: row.metric):
        _, _, short_metric = row.metric.partition("/")
        digits = 3 if row.fp32_score < 1 else 1  # some scores are shares, and others are percentages
        scores = [f"{score:.{digits}f}" if score else "" for score in (row.fp32_score, row.int8_score)]
        print_row(row.name, short_metric, *scores, row.fp32_ms, row.int8_ms)


def _plot(rows: list[Row], path: Path) -> None:
    """Draw a panel for each metric, with a line for each model from its FP32 point to its INT8 point."""
    rows_by_metric = defaultdict(list)
    for row in rows:
        rows_by_metric[row.metric].append(row)
    figure = Figure((4.6 * len(rows_by_metric), 5.2), layout="constrained")
    panels = np.atleast_1d(figure.subplots(1, len(rows_by_metric)))
    for axes, metric in zip(panels, rows_by_metric, strict=True):
        for row in rows_by_metric[metric]:
            short_name, _, _ = row.name.partition(" (")
            int8_score = row.int8_score or row.fp32_score
            (line,) = axes.plot([row.fp32_ms, row.int8_ms], [row.fp32_score, int8_score], "-", linewidth=0.8)
            axes.plot(row.fp32_ms, row.fp32_score, "o", color=line.get_color(), label=short_name)
            axes.plot(row.int8_ms, int8_score, "x", color=line.get_color())
        axes.set(title=metric, xlabel="ms on one thread (dot: FP32; cross: INT8)", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.15))
    figure.savefig(path, dpi=80)


def main() -> None:
    """Train the rival if that is needed, and print a table of the models."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs=2, action="append", default=[], metavar=("NAME", "CHECKPOINT"))
    parser.add_argument("--rival", nargs=2, metavar=("DATA_ROOT", "FILE"), help="trained unless FILE has its result")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    rival_file = None
    if options.rival:
        data_root, file_name = options.rival
        rival_file = Path(file_name)
        if not rival_file.exists():
            train_rival(data_root, rival_file)
    if not options.model:
        return
    rows = _measure(options.model, rival_file)
    _print_table(rows)
    if options.plot:
        _plot(rows, options.plot)


if __name__ == "__main__":
    main()
