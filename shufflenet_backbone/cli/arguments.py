"""Flags that several subcommands take."""

import argparse
import os

from mmengine import DictAction


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up; got {text!r}")
    return int(text)


def add_config_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options", nargs="+", action=DictAction, metavar="KEY=VALUE", help="override settings of the config"
    )


def add_data_root(parser: argparse._ActionsContainer) -> None:
    parser.add_argument("--data-root", metavar="DIR", help="your data, in any of the usual layouts")


def add_launcher(parser: argparse.ArgumentParser) -> None:
    default = "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
    parser.add_argument(
        "--launcher", choices=["none", "pytorch", "slurm"], default=default, help="torchrun is detected"
    )
    parser.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)  # torch.distributed.launch passes it


def add_engine(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--engine", choices=["auto", "kernels", "torch"], default="auto", help="auto takes the one that finishes first"
    )
    parser.add_argument("--precision", choices=["fp32", "int8"], default="fp32", help="int8 runs on the kernels")
    add_calibration_root(parser)


def add_calibration_root(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--calibration-root", metavar="DIR", help="images to calibrate int8 on, once (default: the training data)"
    )
