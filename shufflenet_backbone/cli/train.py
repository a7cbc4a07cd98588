"""Train a model."""

import argparse
from pathlib import Path
from typing import Any

from . import arguments

_CHOICES = "demo epochs lr batch_size image_size skip_bad pretrained load_from auto_scale_lr teacher qat".split()  # noqa: SIM905


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to {2**32 - 1}; got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", nargs="?", help="a config file, or a shipped config's name")
    data = parser.add_mutually_exclusive_group()
    arguments.add_data_root(data)
    data.add_argument("--demo", action="store_true", help="train briefly on generated shapes")
    parser.add_argument("--work-dir", metavar="DIR", help="where results go (default: work_dirs/CONFIG)")
    parser.add_argument("--epochs", type=arguments.positive, help="rescale the whole schedule to this many")
    parser.add_argument("--lr", type=arguments.rate, help="the peak learning rate, in place of the config's scaled one")
    parser.add_argument("--batch-size", type=arguments.positive, metavar="N", help="images a step, in each process")
    arguments.add_skip_bad(parser)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--pretrained", metavar="WEIGHTS", help="start the backbone from a file, URL or catalogue name")
    start.add_argument("--load-from", metavar="CHECKPOINT", help="fine-tune a whole model")
    parser.add_argument(
        "--resume", nargs="?", const=True, metavar="RUN", help="go on from a work folder or a checkpoint, as it began"
    )
    parser.add_argument("--amp", action=argparse.BooleanOptionalAction, help="mixed precision")
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate to the real batch size")
    parser.add_argument("--teacher", metavar="NAME", help="classification: also learn from this timm model")
    parser.add_argument("--qat", action="store_true", help="fine-tune --load-from for int8, at a tenth of the rate")
    parser.add_argument("--seed", type=_seed, help="make the run repeatable")
    arguments.add_config_options(parser)
    arguments.add_launcher(parser)


def run(options: argparse.Namespace) -> int:
    from ..workflow.request import Request
    from ..workflow.train import prepare_request

    flags = {name: value for name in _CHOICES if (value := getattr(options, name))}
    flags |= {name: value for name in ("amp", "seed") if (value := getattr(options, name)) is not None}
    choices = dict(options.cfg_options) | {f"--{name.replace('_', '-')}": value for name, value in flags.items()}
    trainer = prepare_request(
        Request(options.config, choices, options.data_root, options.work_dir, options.resume, options.launcher)
    )
    trainer.train()
    if trainer.rank == 0:
        _report(trainer)
    return 0


def _report(trainer: Any) -> None:
    from ..workflow.sheets import draw_predictions

    folder = Path(trainer.work_dir)
    if not trainer.history.scores:
        print(f"\nThe checkpoints are in {folder}")
        return
    step, score = trainer.best()
    print(f"\nBest validation {trainer.history.score_name}: {score:.3f}, at step {step} of {trainer.max_iters}")
    print(f"  checkpoint   {folder / 'best.pth'}\n  curves       {folder / 'curves.png'}")
    draw_predictions(
        folder / "best.pth", trainer.saved_config, trainer.val_dataloader.dataset, folder / "predictions.png"
    )
    print(f"  predictions  {folder / 'predictions.png'}")
