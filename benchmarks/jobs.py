"""Whole jobs, from a JPEG file to boxes, a mask or a label, with a trained checkpoint."""

import argparse
import contextlib
import io
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmengine import Config

from shufflenet_backbone import Predictor
from shufflenet_backbone.configs.parts import datasets_in
from shufflenet_backbone.data.folders import files_under
from shufflenet_backbone.tasks.registry import task_of

from .peers import FP32_PEERS, Peers, Runner
from .timing import in_new_process, interleaved, megabytes, print_header, print_row

STOCK_COMMAND = """
import sys, shufflenet_backbone.{task}
from {scope}.apis import {inferencer}
{inferencer}(sys.argv[1], sys.argv[2])(sys.argv[3], out_dir=sys.argv[4], {options})
"""
INFERENCERS = dict(
    detection=("mmdet", "DetInferencer", "no_save_pred=False"), segmentation=("mmseg", "MMSegInferencer", "")
)


class FromFloats(torch.nn.Module):
    """The network as peers take it: normalised floats in, and the segmenter's argmax inside or not."""

    def __init__(self, model: Any, argmax: bool = True) -> None:
        super().__init__()
        self.model, self.argmax = model, argmax

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        normalize, self.model.normalize = self.model.normalize, torch.nn.Identity()
        try:
            if hasattr(self.model, "decode_head"):
                logits = self.model.decode_head.upsample(
                    self.model.decode_head(self.model.extract_feat(images)), images.shape[2:]
                )
                return (logits.argmax(1) if self.argmax else logits,)
            return tuple(torch.utils._pytree.tree_leaves(self.model.network(images)))
        finally:
            self.model.normalize = normalize


def peer_runners(
    model: Any, example: torch.Tensor, folder: Path, threads: int, low_precision: bool
) -> dict[str, Runner]:
    """ncnn cannot take argmax from pnnx, so a segmenter's ends in NumPy there."""
    runners = Peers.of_module(
        FromFloats(model).eval(), example, folder, low_precision, FromFloats(model, argmax=False).eval()
    ).runners(threads)
    if hasattr(model, "decode_head"):
        runners |= {
            name: lambda x, run=run: [run(x)[0].argmax(1)] for name, run in runners.items() if name.startswith("ncnn")
        }
    return runners


def peer_job(
    run: Runner, model: Any, task: str, size: tuple[int, int], decoding: Any, file: str, flag: int = cv2.IMREAD_COLOR
) -> Any:
    image = cv2.imread(file, flag)
    crop = image
    if task == "classification" and image.shape[:2] != size:
        side = int(min(image.shape[:2]) * 0.875)
        top, left = ((extent - side) // 2 for extent in image.shape[:2])
        crop = image[top : top + side, left : left + side]
    blob = cv2.dnn.blobFromImage(crop, 1 / 57.6, size[::-1], (123.675, 116.28, 103.53), swapRB=True)
    outputs = run(blob)
    if task != "detection":
        return outputs[0].astype(np.uint8) if task == "segmentation" else np.argsort(-outputs[0].ravel())[:5]
    levels, head, (decoder, anchors) = len(outputs) // 2, model.bbox_head, decoding
    logits, codes = (
        np.concatenate(
            [level[0].reshape(-1, values, level[0, 0].size).transpose(1, 2, 0).reshape(values, -1) for level in part], 1
        )
        for part, values in (
            (outputs[:levels], head.cls_out_channels),
            (outputs[levels:], getattr(head, "code_size", 4)),
        )
    )
    leads = logits[:-1].max(0) - logits[-1] if decoder.softmax else logits.max(0)
    (places,) = np.nonzero(leads > np.log(0.3 / 0.7))  # as we do, it decodes only those that can pass
    odds = np.exp(logits[:, places])
    scores = (odds / odds.sum(0))[:-1] if decoder.softmax else odds / (1 + odds)
    labels, rows = np.nonzero(scores > 0.3)
    corners = decoder.shifted(anchors[places[rows]], codes.T[places[rows]]).reshape(-1, 2, 2)
    corners = corners * np.divide(image.shape[:2], size)[::-1]
    boxes = np.concatenate([corners[:, 0], corners[:, 1] - corners[:, 0]], 1)
    kept = cv2.dnn.NMSBoxesBatched(boxes, scores[labels, rows], labels, 0.3, head.test_cfg.nms.iou_threshold)
    return boxes[list(kept)]


def stock_config(checkpoint: Path, folder: Path) -> Path:
    """The same network and weights, with the pipeline and visualiser that the stock inferencers need."""
    config = Config(torch.load(checkpoint)["meta"]["config"])
    dataset = datasets_in(config)["test_dataloader"]
    dataset.pipeline = [
        dict(type="LoadImageFromFile"),
        *(step for step in dataset.pipeline if not step.type.startswith("Load")),
    ]
    config.visualizer = dict(type="DetLocalVisualizer" if task_of(config).name == "detection" else "SegLocalVisualizer")
    config.dump(folder / "stock.py")
    content = torch.load(checkpoint)
    content["meta"]["dataset_meta"]["palette"] = [(label * 47 % 256,) * 3 for label in range(len(config.classes))]
    torch.save(content, folder / "stock.pth")
    return folder / "stock.py"


def time_jobs(checkpoint: Path, files: list[str], folder: Path, threads: int) -> None:
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    eager, task = Predictor(checkpoint, engine="torch"), task_of(torch.load(checkpoint)["meta"]["config"]).name
    eager(files[0])
    size = eager.spec.resizing(cv2.imread(files[0])).shape[:2]
    runners = peer_runners(eager.model, torch.randn(1, 3, *size), folder, threads, True)
    decoding = None
    if task == "detection":
        maps, _ = eager.model.network(torch.zeros(1, 3, *size))
        decoding = eager.spec.decoder, eager.model.bbox_head.anchors_for(maps).numpy()
    jobs: dict[str, Callable[[str], Any]] = {
        name: partial(peer_job, run, eager.model, task, size, decoding) for name, run in runners.items()
    }
    jobs |= {
        name: Predictor(checkpoint, engine="kernels", precision=name, threads=threads) for name in ("fp32", "int8")
    }
    if task in INFERENCERS:
        scope, name, _ = INFERENCERS[task]
        with contextlib.redirect_stdout(io.StringIO()):
            stock = getattr(__import__(f"{scope}.apis").apis, name)(
                str(stock_config(checkpoint, folder)), str(folder / "stock.pth")
            )
        stock.show_progress = False
        jobs["stock"] = stock
    few = files[:8]
    ms = {
        name: total / len(few)
        for name, total in interleaved({n: lambda job=job: [job(f) for f in few] for n, job in jobs.items()}).items()
    }
    fp32_peer, peer = min(FP32_PEERS, key=ms.get), min(runners, key=ms.get)
    stock_cells = (ms["stock"], ms["stock"] / ms["int8"]) if "stock" in ms else ("", "")
    print_row(
        task,
        threads,
        ms[fp32_peer],
        ms["fp32"],
        ms[fp32_peer] / ms["fp32"],
        f"{ms[peer]:.2f} {peer}",
        ms["int8"],
        ms[peer] / ms["int8"],
        *stock_cells,
    )


def time_commands(checkpoint: Path, files: list[str], folder: Path, count: int) -> None:
    """Wall time, with start-up and the writing of pictures."""
    task, images = task_of(torch.load(checkpoint)["meta"]["config"]).name, Path(tempfile.mkdtemp(dir=folder))
    for number, file in enumerate(islice(cycle(files), count)):
        (images / f"{number}.jpg").symlink_to(Path(file).resolve())

    def seconds(*arguments: object) -> float:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, *map(str, arguments), tempfile.mkdtemp(dir=folder)], check=True, capture_output=True
        )
        return time.perf_counter() - start

    ours = [
        seconds("-m", "shufflenet_backbone", "predict", checkpoint, images, "--precision", p, "--out")
        for p in ("fp32", "int8")
    ]
    stock: object = ""
    if task in INFERENCERS:
        code = STOCK_COMMAND.format(
            task=task, **dict(zip(("scope", "inferencer", "options"), INFERENCERS[task], strict=True))
        )
        stock = seconds("-c", code, stock_config(checkpoint, folder), folder / "stock.pth", images)
    print_row(task, count, stock, *ours)


def added_memory(checkpoint: Path, engine: str, size: tuple[int, int]) -> float:
    model = Predictor(checkpoint, engine=engine).model

    @torch.no_grad()
    def segment(size: tuple[int, int]) -> None:
        model.outputs(torch.zeros(1, *size, 3, dtype=torch.uint8).permute(0, 3, 1, 2))

    segment((64, 64))  # loads each side's libraries
    before = megabytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    segment(size)
    return megabytes("VmHWM") - before


def time_large_segmentation(checkpoint: Path, folder: Path, size: tuple[int, int]) -> None:
    torch.set_num_threads(1)
    model, images = Predictor(checkpoint, engine="kernels", threads=1).model, torch.randn(1, 3, *size)
    runs = {name: partial(run, images.numpy()) for name, run in peer_runners(model, images, folder, 1, False).items()}
    ms = interleaved(runs | dict(ours=partial(model.stand_in, torch.randint(0, 256, images.shape, dtype=torch.uint8))))
    memory = [f"{in_new_process(added_memory, checkpoint, engine, size):.0f}" for engine in ("torch", "kernels")]
    print_row("{}x{}".format(*size), *ms.values(), min(ms[name] for name in FP32_PEERS) / ms["ours"], *memory)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", nargs=2, action="append", type=Path, required=True, metavar=("CHECKPOINT", "IMAGES"))
    parser.add_argument(
        "--parts", nargs="+", default=["jobs", "commands", "large"], choices=["jobs", "commands", "large"]
    )
    parser.add_argument("--many", type=int, default=1000, help="images for the longer command")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    jobs = [(checkpoint, list(files_under(images))) for checkpoint, images in options.job]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if "jobs" in options.parts:
            print_header(
                "ms an image",
                "Threads",
                "FP32 peer",
                "Ours FP32",
                "Gain",
                "Fastest peer",
                "Ours INT8",
                "Gain",
                "Stock inferencer",
                "Gain",
            )
            for job in jobs:
                for threads in (1, 2):
                    time_jobs(*job, folder, threads)
        if "commands" in options.parts:
            print_header("Seconds", "Images", "Stock inferencer", "predict", "predict --precision int8")
            for job in jobs:
                for count in (1, options.many):
                    time_commands(*job, folder, count)
        for checkpoint, _ in jobs:
            if "large" in options.parts and task_of(torch.load(checkpoint)["meta"]["config"]).name == "segmentation":
                print_header("Segmenter, ms", *FP32_PEERS, "Ours FP32", "Gain", "Peak MB added, PyTorch", "Ours")
                for size in ((512, 1024), (1024, 2048)):
                    time_large_segmentation(checkpoint, folder, size)


if __name__ == "__main__":
    main()
