"""Training speed and peak memory beside stock OpenMMLab, loading included; and the loaders alone on one core.

It uses a GPU if there is one.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
import warnings
from pathlib import Path
from typing import Any

import cv2
import torch
from mmengine.hooks import Hook
from mmengine.registry import DATASETS, init_default_scope
from mmengine.runner import Runner

from shufflenet_backbone.runs.planning import prepare_training
from shufflenet_backbone.tasks.reading import read_config

from .stock_recipes import OUR_CONFIGS, stock_config, write_data
from .timing import in_new_process, interleaved, megabytes, print_header, print_row, processor_name

GPU = torch.cuda.is_available()
BATCHES = dict(detection=24, classification=128 if GPU else 48, segmentation=8 if GPU else 4)
WARM_UP = 36 if GPU else 4  # steps; enough to use up what the workers loaded during the slow first one


class Finished(Exception):
    pass


class Stopwatch(Hook):
    def __init__(self, steps: int) -> None:
        self.steps, self.times = steps, []

    def after_train_iter(self, runner: Runner, **batch: Any) -> None:
        self.times.append(time.perf_counter())  # logging the loss has already waited for a GPU
        if len(self.times) > WARM_UP + self.steps:
            workers = sum(megabytes("Private_Dirty", child.pid) for child in multiprocessing.active_children())
            memory = torch.cuda.memory_reserved() / 2**20 if GPU else megabytes("VmHWM") + workers
            raise Finished((self.times[-1] - self.times[WARM_UP]) / self.steps, memory)


def train(task: str, data: Path, steps: int, amp: bool, stock_workers: int | None) -> tuple[float, float]:
    """Images a second, and peak megabytes. With ``stock_workers``, of the stock stack."""
    warnings.simplefilter("ignore")
    config = read_config(OUR_CONFIGS[task]) if stock_workers is None else stock_config(task, data / task)
    config.update(work_dir=tempfile.mkdtemp(dir=data), log_level="ERROR", amp=amp)
    config.train_dataloader.batch_size = BATCHES[task]
    config.env_cfg.cudnn_benchmark = False  # it is slow to start, and does not quicken ShuffleNet
    if stock_workers is None:
        config.update(val_cfg=None, val_dataloader=None, val_evaluator=None)
        runner = prepare_training(config, str(data / task))
    else:
        config.train_dataloader.update(num_workers=stock_workers, persistent_workers=stock_workers > 0)
        config.optim_wrapper.type = "AmpOptimWrapper" if amp else "OptimWrapper"
        config.optim_wrapper.optimizer.lr = 1e-4
        runner = Runner.from_cfg(config)
    runner.register_hook(Stopwatch(steps))
    try:
        runner.train()
    except Finished as finished:
        return config.train_dataloader.batch_size / finished.args[0], finished.args[1]
    raise RuntimeError("the run ended early")


def time_loaders(task: str, data: Path) -> dict[str, float]:
    """Milliseconds a sample."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    stock, ours = stock_config(task, data / task), read_config(OUR_CONFIGS[task])
    init_default_scope(stock.default_scope)
    datasets = dict(stock=DATASETS.build(stock.train_dataloader.dataset))
    datasets["ours"] = DATASETS.build(ours.train_dataloader.dataset | dict(data_root=data / task))
    indices = range(0, len(datasets["stock"]), 10 if task == "classification" else 1)[
        : 12 if task == "segmentation" else 48
    ]
    files = [[datasets["ours"].get_data_info(i).get(key) for key in ("img_path", "seg_map_path")] for i in indices]
    runs = {name: lambda dataset=dataset: [dataset[i] and None for i in indices] for name, dataset in datasets.items()}
    runs["decoding"] = lambda: [cv2.imread(file, cv2.IMREAD_UNCHANGED).size for pair in files for file in pair if file]
    return {name: total / len(indices) for name, total in interleaved(runs, rounds=3).items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("coco", type=Path, help="COCO, or any part of it in its layout")
    parser.add_argument("--tasks", nargs="+", choices=OUR_CONFIGS, default=list(OUR_CONFIGS))
    parser.add_argument("--steps", type=int, default=64 if GPU else 8)
    parser.add_argument("--only", choices=["loaders", "training"])
    options = parser.parse_args()
    cores = len(os.sched_getaffinity(0))
    print(f"{torch.cuda.get_device_name() if GPU else processor_name()}, {cores} cores\n")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        write_data(options.coco, data, max(BATCHES.values()) * (WARM_UP + options.steps + 1))  # one epoch is enough
        print_header("Loader, ms an image", "Stock", "Ours", "Gain", "Decoding alone")
        for task in [] if options.only == "training" else options.tasks:
            ms = in_new_process(time_loaders, task, data)
            print_row(task, ms["stock"], ms["ours"], ms["stock"] / ms["ours"], ms["decoding"])
        print()
        print_header(
            "Images a second", "Stock", "Ours, FP32", "Gain", "Ours, --amp", "Gain", "Peak MB: stock, FP32, --amp"
        )
        for task in [] if options.only == "loaders" else options.tasks:
            # Stock gets its better worker count, and its own mixed precision where that runs.
            stock = max(
                in_new_process(train, task, data, options.steps, GPU, n)
                for n in ([min(cores, 16)] if GPU else [0, cores])
            )
            fp32, amp = (in_new_process(train, task, data, options.steps, amp, None) for amp in (False, True))
            memory = ", ".join(f"{run[1]:.0f}" for run in (stock, fp32, amp))
            print_row(task, stock[0], fp32[0], fp32[0] / stock[0], amp[0], amp[0] / stock[0], memory)


if __name__ == "__main__":
    main()
