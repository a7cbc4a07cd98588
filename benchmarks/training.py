"""Compare training's speed and peak memory with stock OpenMMLab's, and the loaders alone on one core.

Training's time includes loading the images. It uses a GPU if there is one.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import cv2
import torch
from mmengine import Config
from mmengine.hooks import Hook
from mmengine.registry import DATASETS, init_default_scope
from mmengine.runner import Runner
from torch.utils.data import Dataset

from shufflenet_backbone.runs.planning import prepare_training
from shufflenet_backbone.tasks.reading import read_config

from .processes import in_new_process, megabytes
from .stock_recipes import OUR_CONFIGS, stock_config
from .tables import print_header, print_row
from .timing import interleaved, processor_name
from .training_data import write_data

HAS_GPU = torch.cuda.is_available()
BATCH_SIZES = dict(
    detection=24,
    classification=128 if HAS_GPU else 48,
    segmentation=8 if HAS_GPU else 4,
)
WARM_UP_STEPS = 36 if HAS_GPU else 4  # enough to use up what the workers loaded during the slow first step
MOST_STOCK_WORKERS = 16


class Speed(NamedTuple):
    """What is measured of one run. Of two runs, the faster compares as the greater."""

    images_a_second: float
    peak_megabytes: float


class _Finished(Exception):
    """Ends a run, and carries its figures out of it."""

    def __init__(self, seconds_a_step: float, peak_megabytes: float) -> None:
        super().__init__()
        self.seconds_a_step = seconds_a_step
        self.peak_megabytes = peak_megabytes


class _Stopwatch(Hook):
    """Times some steps after the warm-up, and then ends the run."""

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._step_ends: list[float] = []

    def after_train_iter(self, runner: Runner, **batch: object) -> None:
        self._step_ends.append(time.perf_counter())  # logging the loss has already waited for a GPU
        if len(self._step_ends) > WARM_UP_STEPS + self._steps:
            seconds = self._step_ends[-1] - self._step_ends[WARM_UP_STEPS]
            raise _Finished(seconds / self._steps, _peak_megabytes())


def _peak_megabytes() -> float:
    """Return the GPU's reserved memory. With no GPU, return this process's peak, plus what its workers do not share."""
    if HAS_GPU:
        return torch.cuda.memory_reserved() / 2**20
    in_workers = sum(megabytes("Private_Dirty", worker.pid) for worker in multiprocessing.active_children())
    return megabytes("VmHWM") + in_workers


def _train_ours(task: str, data: Path, steps: int, amp: bool) -> Speed:
    """Train with our recipe for a few steps."""
    warnings.simplefilter("ignore")
    config = read_config(OUR_CONFIGS[task])
    _set_shared_settings(config, task, data, amp)
    config.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
    return _time_steps(prepare_training(config, str(data / task)), steps)


def _train_stock(task: str, data: Path, steps: int, amp: bool, workers: int) -> Speed:
    """Train with stock OpenMMLab for a few steps."""
    warnings.simplefilter("ignore")
    config = stock_config(task, data / task)
    _set_shared_settings(config, task, data, amp)
    config.train_dataloader.update(num_workers=workers, persistent_workers=workers > 0)
    config.optim_wrapper.type = "AmpOptimWrapper" if amp else "OptimWrapper"
    config.optim_wrapper.optimizer.lr = 1e-4
    return _time_steps(Runner.from_cfg(config), steps)


def _set_shared_settings(config: Config, task: str, data: Path, amp: bool) -> None:
    config.update(work_dir=tempfile.mkdtemp(dir=data), log_level="ERROR", amp=amp)
    config.train_dataloader.batch_size = BATCH_SIZES[task]
    config.env_cfg.cudnn_benchmark = False  # it is slow to start, and does not quicken ShuffleNet


def _time_steps(runner: Runner, steps: int) -> Speed:
    runner.register_hook(_Stopwatch(steps))
    try:
        runner.train()
    except _Finished as finished:
        batch_size = runner.cfg.train_dataloader.batch_size
        return Speed(batch_size / finished.seconds_a_step, finished.peak_megabytes)
    raise RuntimeError("the run ended early")


def _compare_training(task: str, data: Path, steps: int, cores: int) -> None:
    """Print a task's row of the training table."""
    # Stock gets its better number of workers, and its own mixed precision where that runs, which is on a GPU.
    worker_counts = [min(cores, MOST_STOCK_WORKERS)] if HAS_GPU else [0, cores]
    stock = max(in_new_process(_train_stock, task, data, steps, HAS_GPU, workers) for workers in worker_counts)
    fp32 = in_new_process(partial(_train_ours, amp=False), task, data, steps)
    amp = in_new_process(partial(_train_ours, amp=True), task, data, steps)
    print_row(
        task,
        stock.images_a_second,
        fp32.images_a_second,
        fp32.images_a_second / stock.images_a_second,
        amp.images_a_second,
        amp.images_a_second / stock.images_a_second,
        ", ".join(f"{run.peak_megabytes:.0f}" for run in (stock, fp32, amp)),
    )


def _time_loaders(task: str, data: Path) -> dict[str, float]:
    """Return the milliseconds a sample of the stock pipeline, of ours, and of only decoding the sample's files."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    stock_recipe = stock_config(task, data / task)
    our_recipe = read_config(OUR_CONFIGS[task])
    init_default_scope(stock_recipe.default_scope)
    stock = DATASETS.build(stock_recipe.train_dataloader.dataset)
    ours = DATASETS.build(our_recipe.train_dataloader.dataset | dict(data_root=data / task))

    stride = 10 if task == "classification" else 1  # the photos were dealt out among ten class folders
    samples = 12 if task == "segmentation" else 48
    indices = range(0, len(stock), stride)[:samples]
    files = []
    for index in indices:
        info = ours.get_data_info(index)
        files += [info[key] for key in ("img_path", "seg_map_path") if info.get(key)]

    contenders = dict(
        stock=partial(_load_samples, stock, indices),
        ours=partial(_load_samples, ours, indices),
        decoding=partial(_decode_files, files),
    )
    totals = interleaved(contenders, rounds=3)
    return {name: total / len(indices) for name, total in totals.items()}


def _load_samples(dataset: Dataset, indices: Sequence[int]) -> None:
    for index in indices:
        dataset[index]  # each sample is dropped before the next is made


def _decode_files(files: Sequence[str]) -> list[int]:
    """Decode the files. Only their sizes are kept, so that each image is dropped before the next is made."""
    return [cv2.imread(file, cv2.IMREAD_UNCHANGED).size for file in files]


def main() -> None:
    """Print the loaders' table and the training table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="COCO, or any part of it in its layout")
    parser.add_argument("--tasks", nargs="+", choices=OUR_CONFIGS, default=list(OUR_CONFIGS))
    parser.add_argument("--steps", type=int, default=64 if HAS_GPU else 8)
    parser.add_argument("--only", choices=["loaders", "training"])
    options = parser.parse_args()

    cores = len(os.sched_getaffinity(0))
    device = torch.cuda.get_device_name() if HAS_GPU else processor_name()
    print(f"{device}, {cores} cores\n")
    with tempfile.TemporaryDirectory() as scratch:
        data = Path(scratch)
        all_steps = WARM_UP_STEPS + options.steps + 1
        write_data(options.coco, data, count=max(BATCH_SIZES.values()) * all_steps)  # so that one epoch is enough

        print_header("Loader, ms an image", "Stock", "Ours", "Gain", "Decoding alone")
        if options.only != "training":
            for task in options.tasks:
                ms = in_new_process(_time_loaders, task, data)
                print_row(task, ms["stock"], ms["ours"], ms["stock"] / ms["ours"], ms["decoding"])
        print()
        print_header(
            "Images a second", "Stock", "Ours, FP32", "Gain", "Ours, --amp", "Gain", "Peak MB: stock, FP32, --amp"
        )
        if options.only != "loaders":
            for task in options.tasks:
                _compare_training(task, data, options.steps, cores)


if __name__ == "__main__":
    main()
