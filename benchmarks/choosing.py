"""Accuracy against latency for trained checkpoints, and for torchvision's SSDLite-MobileNetV3."""

import argparse
import tempfile
import warnings
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch.utils._pytree import tree_leaves
from torchvision.models.detection import ssdlite320_mobilenet_v3_large

from shufflenet_backbone import Predictor
from shufflenet_backbone.detection.metric import BoxMetric
from shufflenet_backbone.runs.splits import read_split
from shufflenet_backbone.tasks.pixel_model import as_batch
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_backbone.tasks.registry import task_of
from shufflenet_backbone.workflow.evaluate import evaluate

from .peers import FP32_PEERS, Peers
from .timing import interleaved, print_header, print_row

RIVAL = "torchvision SSDLite-MobileNetV3"


def train_rival(data_root: str, file: Path) -> None:
    """From scratch, with the data, augmentation, optimiser and schedule of our small-data SSDLite config."""
    config = read_config("ssdlite_shufflenet_g2_custom")
    task = task_of(config)
    recipe = task.with_data(config, data_root)
    train, val = (
        read_split(task, recipe, task.settings.read(recipe), loader).with_pipeline(recipe[loader].dataset.pipeline)
        for loader in ("train_dataloader", "val_dataloader")
    )
    model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=len(train.classes) + 1, score_thresh=0.02)
    epochs, batch = config.train_cfg.max_epochs, config.train_dataloader.batch_size
    loader = torch.utils.data.DataLoader(train, batch, shuffle=True, drop_last=True, collate_fn=list)
    rate, decay = config.optim_wrapper.optimizer.lr, config.optim_wrapper.optimizer.weight_decay
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=decay, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, rate, epochs * len(loader), pct_start=2 / epochs, cycle_momentum=False
    )
    for _ in range(epochs):
        for samples in loader:
            truths = [sample["data_samples"].gt_instances for sample in samples]
            targets = [dict(boxes=truth.bboxes, labels=truth.labels + 1) for truth in truths]
            optimizer.zero_grad()
            sum(model([sample["inputs"] / 255 for sample in samples], targets).values()).backward()
            optimizer.step()
            schedule.step()
    metric, results = BoxMetric(), []
    metric.dataset_meta = val.metainfo
    with torch.no_grad():
        for sample in map(val.__getitem__, range(len(val))):
            (found,), facts = model.eval()([sample["inputs"] / 255]), sample["data_samples"]
            boxes = found["boxes"].numpy() / np.tile(facts.scale_factor, 2)
            results.append((facts.truth, boxes, found["scores"].numpy(), found["labels"].numpy() - 1))
    torch.save(dict(classes=len(train.classes), mAP=metric.compute_metrics(results)["mAP"]), file)


class RivalNetwork(torch.nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.model = ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=classes + 1)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(tree_leaves(self.model.head(list(self.model.backbone(images).values()))))


def plot(rows: list[tuple[str, str, float, float | None, float, float]], path: Path) -> None:
    by_score = defaultdict(list)
    for row in rows:
        by_score[row[1]].append(row)
    figure = Figure((4.6 * len(by_score), 5.2), layout="constrained")
    for axes, (score, own) in zip(np.atleast_1d(figure.subplots(1, len(by_score))), by_score.items(), strict=True):
        for name, _, fp32, int8, fp32_ms, int8_ms in own:
            (line,) = axes.plot([fp32_ms, int8_ms], [fp32, int8 or fp32], "-", linewidth=0.8)
            axes.plot(fp32_ms, fp32, "o", color=line.get_color(), label=name)
            axes.plot(int8_ms, int8 or fp32, "x", color=line.get_color())
        axes.set(title=score, xlabel="ms on one thread (dot: FP32; cross: INT8)", xlim=(0, None))
        axes.grid(alpha=0.3)
        axes.legend(fontsize=8, loc="upper center", bbox_to_anchor=(0.5, -0.15))
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", nargs=2, action="append", default=[], metavar=("NAME", "CHECKPOINT"))
    parser.add_argument("--rival", nargs=2, metavar=("DATA_ROOT", "FILE"), help="trained unless FILE has its result")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.rival and not Path(options.rival[1]).exists():
        train_rival(options.rival[0], Path(options.rival[1]))
    if not options.model:
        return
    runs, scored = {}, []
    for name, checkpoint in options.model:
        scores = []
        for precision in ("fp32", "int8"):
            predictor = Predictor(checkpoint, engine="kernels", precision=precision, threads=1)
            scores.append(evaluate(checkpoint, engine="kernels", precision=precision)[predictor.trained.task.score])
            pixels = as_batch(predictor.spec.resizing(np.zeros((360, 480, 3), np.uint8)))
            runs[name, precision] = partial(predictor.model.stand_in, pixels)
        scored.append((name, predictor.trained.task.score, *scores))
    peers = {}
    with tempfile.TemporaryDirectory() as folder:
        if options.rival:
            rival, images = torch.load(options.rival[1]), torch.randn(1, 3, 320, 320)
            peers = Peers.of_module(RivalNetwork(rival["classes"]).eval(), images, Path(folder)).runners(1)
        ms = interleaved(runs | {name: partial(run, images.numpy()) for name, run in peers.items()}, rounds=25)
    rows = [(*row, ms[row[0], "fp32"], ms[row[0], "int8"]) for row in scored]
    if peers:
        fp32, fastest = min(FP32_PEERS, key=ms.get), min(peers, key=ms.get)
        rows.append((f"{RIVAL} ({fp32}; {fastest})", "coco/mAP", rival["mAP"], None, ms[fp32], ms[fastest]))
    print_header("Model", "Score", "FP32", "INT8", "FP32 ms", "INT8 ms")
    for name, score, *scores, fp32_ms, int8_ms in sorted(rows, key=lambda row: row[1]):
        digits = 3 if scores[0] < 1 else 1
        print_row(
            name, score.partition("/")[2], *(f"{each:.{digits}f}" if each else "" for each in scores), fp32_ms, int8_ms
        )
    if options.plot:
        plot([(row[0].partition(" (")[0], *row[1:]) for row in rows], options.plot)


if __name__ == "__main__":
    main()
