"""Time whole jobs with trained checkpoints, from a JPEG file to boxes, a mask or a label."""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import cv2
import torch

from shufflenet_backbone import Predictor
from shufflenet_backbone.data.folders import files_under
from shufflenet_backbone.tasks.registry import task_of

from .large_masks import compare_large_masks
from .peer_jobs import BoxDecoding, peer_job, peer_runners
from .peers import comparison_cells
from .stock_inferencers import STOCK_SCRIPTS, stock_inferencer, write_stock_files
from .tables import print_header, print_row
from .timing import interleaved

PARTS = ["jobs", "commands", "large"]
TIMED_FILES = 8


class Job(NamedTuple):
    """A checkpoint, the name of its task, and the images to give it."""

    checkpoint: Path
    task: str
    files: list[str]


def _read_job(checkpoint: Path, images: Path) -> Job:
    config = torch.load(checkpoint)["meta"]["config"]
    return Job(checkpoint, task_of(config).name, list(files_under(images)))


def _compare_calls(jobs: list[Job], folder: Path) -> None:
    """Print a table of the time for an image once a model is loaded."""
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
            ms = _time_calls(job, folder, threads)
            stock_cells = (ms["stock"], ms["stock"] / ms["int8"]) if "stock" in ms else ("", "")
            print_row(job.task, threads, *comparison_cells(ms), *stock_cells)


def _time_calls(job: Job, folder: Path, threads: int) -> dict[str, float]:
    """Return the milliseconds for an image with each peer, with ours at each precision, and with stock OpenMMLab."""
    torch.set_num_threads(threads)
    cv2.setNumThreads(threads)
    in_torch = Predictor(job.checkpoint, engine="torch")
    in_torch(job.files[0])
    input_size = in_torch.spec.resizing(cv2.imread(job.files[0])).shape[:2]
    runners = peer_runners(in_torch.model, torch.randn(1, 3, *input_size), folder, threads)
    decoding = BoxDecoding.of(in_torch, input_size) if job.task == "detection" else None

    predictors: dict[str, Callable[[str], object]] = {}
    for peer, run in runners.items():
        predictors[peer] = partial(peer_job, run, job.task, input_size, decoding)
    for precision in ("fp32", "int8"):
        predictors[precision] = Predictor(job.checkpoint, engine="kernels", precision=precision, threads=threads)
    if job.task in STOCK_SCRIPTS:
        predictors["stock"] = stock_inferencer(job.task, job.checkpoint, folder)

    files = job.files[:TIMED_FILES]
    totals = interleaved({name: partial(_results_for, files, predict) for name, predict in predictors.items()})
    return {name: total / len(files) for name, total in totals.items()}


def _results_for(files: list[str], predict: Callable[[str], object]) -> list[object]:
    return [predict(file) for file in files]


def _compare_commands(jobs: list[Job], folder: Path, many: int) -> None:
    """Print a table of whole commands' wall time, which includes starting up and writing pictures."""
    print_header("Seconds", "Images", "Stock inferencer", "predict", "predict --precision int8")
    for job in jobs:
        for count in (1, many):
            images = _linked_images(job.files, count, folder)
            predict = ["-m", "shufflenet_backbone", "predict", job.checkpoint, images]
            fp32_seconds = _python_seconds([*predict, "--precision", "fp32", "--out"], folder)
            int8_seconds = _python_seconds([*predict, "--precision", "int8", "--out"], folder)
            stock_seconds: float | str = ""
            if job.task in STOCK_SCRIPTS:
                config, weights = write_stock_files(job.checkpoint, folder)
                stock_seconds = _python_seconds(["-c", STOCK_SCRIPTS[job.task], config, weights, images], folder)
            print_row(job.task, count, stock_seconds, fp32_seconds, int8_seconds)


def _linked_images(files: list[str], count: int, folder: Path) -> Path:
    """Return a new subfolder that has ``count`` links to the files, which repeat if they are too few."""
    images = Path(tempfile.mkdtemp(dir=folder))
    for number, file in enumerate(islice(cycle(files), count)):
        (images / f"{number}.jpg").symlink_to(Path(file).resolve())
    return images


def _python_seconds(arguments: list[object], folder: Path) -> float:
    """Return how long Python runs with these arguments, and after them a new subfolder to write in."""
    start = time.perf_counter()
    command = [sys.executable, *map(str, arguments), tempfile.mkdtemp(dir=folder)]
    subprocess.run(command, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    """Print the tables that the command line asks for."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", nargs=2, action="append", type=Path, required=True, metavar=("CHECKPOINT", "IMAGES"))
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--many", type=int, default=1000, help="images for the longer command")
    options = parser.parse_args()
    warnings.simplefilter("ignore")

    jobs = [_read_job(checkpoint, images) for checkpoint, images in options.job]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if "jobs" in options.parts:
            _compare_calls(jobs, folder)
        if "commands" in options.parts:
            _compare_commands(jobs, folder, options.many)
        if "large" in options.parts:
            for job in jobs:
                if job.task == "segmentation":
                    compare_large_masks(job.checkpoint, folder)


if __name__ == "__main__":
    main()
