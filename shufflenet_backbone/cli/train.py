"""Train a model."""

import argparse

from . import arguments

_LARGEST_SEED = 2**32 - 1  # as NumPy has it


def _seed(text: str) -> int:
    """Parse a whole number from 0 to ``_LARGEST_SEED``."""
    if not text.isdecimal() or int(text) > _LARGEST_SEED:
        raise argparse.ArgumentTypeError(f"must be from 0 to {_LARGEST_SEED}; got {text!r}")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet train``."""
    parser.add_argument("config", nargs="?", help="a config file, or a shipped config's name")
    data = parser.add_mutually_exclusive_group()
    arguments.add_data_root(data)
    data.add_argument("--demo", action="store_true", help="train briefly on generated shapes")
    parser.add_argument("--work-dir", metavar="DIR", help="where results go (default: work_dirs/CONFIG)")
    parser.add_argument("--epochs", type=arguments.positive, help="rescale the whole schedule to this many")
    parser.add_argument("--lr", type=arguments.rate, help="the peak learning rate, in place of the config's scaled one")
    parser.add_argument("--batch-size", type=arguments.positive, metavar="N", help="images a step, in each process")
    arguments.add_leaving_out(parser)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--pretrained", metavar="WEIGHTS", help="start the backbone from a file, URL or catalogue name")
    start.add_argument("--load-from", metavar="CHECKPOINT", help="fine-tune a whole model")
    parser.add_argument(
        "--resume", nargs="?", const=True, metavar="RUN", help="go on from a work folder or a checkpoint, as it began"
    )
    parser.add_argument("--amp", action=argparse.BooleanOptionalAction, help="mixed precision")
    parser.add_argument("--auto-scale-lr", action="store_true", help="scale the learning rate to the real batch size")
    parser.add_argument(
        "--teacher", metavar="NAME", help="also learn from a timm classifier, or an embedder's .onnx or .npy"
    )
    parser.add_argument("--qat", action="store_true", help="fine-tune --load-from for int8, at a tenth of the rate")
    parser.add_argument("--seed", type=_seed, help="make the run repeatable")
    arguments.add_config_options(parser)
    arguments.add_launcher(parser)


def run(options: argparse.Namespace) -> int:
    """Train, and print the best score and where the results are."""
    from mmengine.dist import is_main_process

    from ..tasks.uncertainty import with_uncertainty
    from ..workflow.train import train

    folder, steps, best = train(**arguments.given(options))
    if best:
        score = with_uncertainty(best.score, best.standard_error)
        print(f"\nBest validation {best.name}: {score}, at step {best.step} of {steps}")
        if best.step == 0:
            print("Training did not improve on the starting weights, so those are kept. More labelled images may help.")
        print(f"  checkpoint   {best.checkpoint}")
        print(f"  curves       {folder / 'curves.png'}")
        print(f"  predictions  {folder / 'predictions.png'}")
    elif is_main_process():
        print(f"\nThe checkpoints are in {folder}")
    return 0
