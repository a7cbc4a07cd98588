"""Remove channels from a checkpoint's backbone."""

import argparse
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet prune``."""
    parser.add_argument("checkpoint")
    parser.add_argument(
        "--macs", type=arguments.fraction, default=0.6, help="the share of multiply-adds to keep (default: 0.6)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="a new file (default: pruned.pth, beside the checkpoint)"
    )
    parser.add_argument("--config", help="a config file or name, for a checkpoint without its own")
    arguments.add_config_options(parser, image_size=False)


def run(options: argparse.Namespace) -> int:
    """Write the pruned checkpoint, and print its multiply-adds before and after."""
    from ..workflow.prune import prune_checkpoint

    out, before, after = prune_checkpoint(**arguments.given(options))
    print(f"Wrote {out}, with {after / 1e6:.1f} M multiply-adds of {before / 1e6:.1f} M.")
    print(f"Fine-tune it before use: repeat the training command, with --load-from {out} and fewer --epochs.")
    return 0
