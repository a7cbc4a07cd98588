"""Train a model."""

import argparse
import os
from pathlib import Path
from typing import Any

from . import arguments


def _seed(text: str) -> int:
    if not text.isdecimal() or int(text) >= 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to {2**32 - 1}; got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a shipped config's name")
    data = parser.add_mutually_exclusive_group()
    arguments.add_data_root(data)
    data.add_argument("--demo", action="store_true", help="train briefly on generated shapes")
    parser.add_argument("--work-dir", metavar="DIR", help="where results go (default: work_dirs/CONFIG)")
    parser.add_argument("--epochs", type=arguments.positive, help="rescale the whole schedule to this many")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--pretrained", metavar="WEIGHTS", help="start the backbone from a file, URL or catalogue name")
    start.add_argument("--load-from", metavar="CHECKPOINT", help="fine-tune a whole model")
    parser.add_argument(
        "--resume", nargs="?", const=True, metavar="CHECKPOINT", help="go on from the work folder's newest checkpoint"
    )
    parser.add_argument("--amp", action=argparse.BooleanOptionalAction, help="mixed precision")
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate to the real batch size")
    parser.add_argument("--teacher", metavar="NAME", help="classification: also learn from this timm model")
    parser.add_argument("--qat", action="store_true", help="fine-tune --load-from for int8, at a tenth of the rate")
    parser.add_argument("--seed", type=_seed, help="make the run repeatable")
    arguments.add_config_options(parser)
    arguments.add_launcher(parser)


def run(options: argparse.Namespace) -> int:
    from ..workflow.demo import write_demo_data
    from ..workflow.train import prepare_training

    config = _configure(options)
    trainer = prepare_training(config, str(write_demo_data(config)) if options.demo else options.data_root)
    trainer.train()
    if trainer.rank == 0:
        _report(trainer)
    return 0


def _configure(options: argparse.Namespace) -> Any:
    from ..errors import InputError
    from ..training.schedule import set_epochs
    from ..workflow.configs import read_config
    from ..workflow.demo import prepare_demo

    config = read_config(options.config, options.cfg_options)
    name = Path(config.filename).stem + "_demo" * options.demo
    if options.demo:
        prepare_demo(config)
        config.merge_from_dict(options.cfg_options or {})
    config.work_dir = options.work_dir or config.get("work_dir") or os.fspath(Path("work_dirs", name))
    config.launcher = options.launcher
    for setting in ("resume", "load_from", "amp"):
        if getattr(options, setting) is not None:
            config[setting] = getattr(options, setting)
    if options.pretrained:
        loaded = config.model if config.model.type == "ShuffleClassifier" else config.model.backbone
        loaded.init_cfg = dict(type="Pretrained", checkpoint=options.pretrained)
    if options.auto_scale_lr:
        if "base_batch_size" not in config.get("auto_scale_lr", {}):
            raise InputError("--auto-scale-lr needs auto_scale_lr.base_batch_size in the config")
        config.auto_scale_lr.enable = True
    if options.seed is not None:
        config.randomness = dict(config.get("randomness", {}), seed=options.seed)
    if options.teacher:
        if config.model.type != "ShuffleClassifier":
            raise InputError("--teacher is for classification")
        config.merge_from_dict({"model.distillation.teacher": options.teacher})
    if options.qat:
        if not config.get("load_from"):
            raise InputError("--qat fine-tunes a trained model: give it with --load-from")
        if config.model.get("distillation"):
            raise InputError("--qat cannot learn from a teacher; distil first, and then fine-tune without one")
        config.custom_hooks = [*config.get("custom_hooks", []), dict(type="QuantisationAwareHook")]
        config.optim_wrapper.optimizer.lr /= 10
        config.update(amp=False, find_unused_parameters=True)  # auxiliary heads take no part
    if options.epochs:
        set_epochs(config, options.epochs)
    return config


def _report(trainer: Any) -> None:
    from ..workflow.sheets import draw_predictions

    folder = Path(trainer.work_dir)
    if not trainer.history.scores:
        print(f"\nThe checkpoints are in {folder}")
        return
    step, score = max(trainer.history.scores, key=lambda point: point[::-1])
    print(f"\nBest validation {trainer.score_name}: {score:.3f}, at step {step} of {trainer.max_iters}")
    print(f"  checkpoint   {folder / 'best.pth'}\n  curves       {folder / 'curves.png'}")
    draw_predictions(
        folder / "best.pth", trainer.saved_config, trainer.val_dataloader.dataset, folder / "predictions.png"
    )
    print(f"  predictions  {folder / 'predictions.png'}")
