"""The flags that several subcommands take, and the parsing of their values."""

import argparse
import csv
import os
import re
from typing import Any

LARGEST_RATE = 10
_FLAGS_FOR_ONE_SETTING = ("image_size", "skip_bad", "ignore")
_NOT_FOR_THE_FUNCTION = ("command", "local_rank")


def positive(text: str) -> int:
    """Parse a whole number from 1 up."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1 up; got {text!r}")
    return int(text)


def fraction(text: str) -> float:
    """Parse a number from 0 to 1."""
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"must be from 0 to 1; got {text!r}")
    return float(text)


def rate(text: str) -> float:
    """Parse a learning rate, which is over 0 and at most ``LARGEST_RATE``."""
    if not 0 < float(text) <= LARGEST_RATE:
        raise argparse.ArgumentTypeError(f"must be over 0 and at most {LARGEST_RATE}; got {text!r}")
    return float(text)


def size(text: str) -> tuple[int, int]:
    """Parse a side such as ``320``, or both as in ``640x480``, into a width and a height."""
    match = re.fullmatch(r"([1-9]\d{0,3})(?:[x,]([1-9]\d{0,3}))?", text)
    if not match:
        raise argparse.ArgumentTypeError(f"must be like 320 or 640x480, with sides under 10000; got {text!r}")
    width, height = match.groups()
    return int(width), int(height or width)


def _setting(text: str) -> tuple[str, object]:
    """Parse ``KEY=VALUE``. MMEngine's own parsing would drop the spaces from names and paths."""
    from mmengine import DictAction

    key, equals, value = text.partition("=")
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"must be like KEY=VALUE; got {text!r}")
    if _is_class_list(key, value):
        return key, _class_names(value)
    unquoted = value.strip("'\"")
    is_list = unquoted.startswith(("(", "[")) or "," in unquoted
    if not is_list:
        return key, DictAction._parse_int_float_bool(unquoted)
    try:
        return key, DictAction._parse_iterable(value)
    except (AssertionError, RecursionError):
        raise argparse.ArgumentTypeError(f"has brackets that do not match: {text!r}") from None


def _is_class_list(key: str, value: str) -> bool:
    """Return whether a setting lists class names. Its key ends in "classes", but so do those of counts and switches."""
    name = key.rpartition(".")[2]
    if value == "None" or not name.endswith("classes"):
        return False
    if name == "classes":
        return True
    is_count = name.startswith("num_")
    is_switch = value.lower() in ("true", "false", "0", "1")
    return not (is_count or is_switch)


def _class_names(text: str) -> list[str]:
    """Parse names with commas between them. Each stays as it was typed, so the class 01 is not the number 1."""
    has_brackets = text[:1] + text[-1:] in ("[]", "()")
    if has_brackets:
        text = text[1:-1]
    quote = "'" if text.startswith("'") else '"'
    names = next(csv.reader([text], quotechar=quote, skipinitialspace=True))
    return [name.strip() for name in names if name]


def add_config_options(parser: argparse.ArgumentParser, image_size: bool = True) -> None:
    """Add ``--cfg-options``, and ``--image-size`` unless ``image_size`` is false."""
    if image_size:
        parser.add_argument("--image-size", type=size, metavar="WxH", help="the model's input: a side, or both")
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action="extend",
        default=[],
        type=_setting,
        metavar="KEY=VALUE",
        help="override settings of the config",
    )


def settings(options: argparse.Namespace) -> dict[str, object]:
    """Return ``--cfg-options`` as a dict, together with the flags that each stand for one setting."""
    overrides = dict(options.cfg_options)
    for name in _FLAGS_FOR_ONE_SETTING:
        value = getattr(options, name, None)
        if value:
            overrides[name] = value
    return overrides


def given(options: argparse.Namespace) -> dict[str, Any]:
    """Return the keyword arguments for a command's function. Flags that were not given keep its defaults."""
    values = {name: value for name, value in vars(options).items() if name not in _NOT_FOR_THE_FUNCTION}
    if "cfg_options" in values:
        values["cfg_options"] = dict(options.cfg_options) or None
    return {name: value for name, value in values.items() if value is not None}


def add_leaving_out(parser: argparse.ArgumentParser) -> None:
    """Add ``--skip-bad`` and ``--ignore``, which leave out some of the data's files."""
    parser.add_argument("--skip-bad", action="store_true", help="go on without the files that the checks refuse")
    parser.add_argument(
        "--ignore", action="append", metavar="PATH", help="leave out a file, folder or pattern in the data"
    )


def add_score_threshold(parser: argparse.ArgumentParser) -> None:
    """Add ``--score-threshold``, the least score of a box that is kept."""
    parser.add_argument("--score-threshold", type=fraction, metavar="0..1", help="for boxes (default: the model's)")


def add_tile(parser: argparse.ArgumentParser) -> None:
    """Add ``--tile`` and ``--no-tile``."""
    parser.add_argument("--tile", nargs="?", const=True, type=size, metavar="WxH", help="take large images in windows")
    parser.add_argument(
        "--no-tile", dest="tile", action="store_const", const=False, help="even if it was trained on them"
    )


def add_data_root(parser: argparse._ActionsContainer) -> None:
    """Add ``--data-root`` to a parser, or to a group of its flags."""
    parser.add_argument("--data-root", metavar="DIR", help="your data, in any of the usual layouts")


def add_launcher(parser: argparse.ArgumentParser) -> None:
    """Add ``--launcher``, whose default is ``pytorch`` under torchrun, and the hidden ``--local-rank``."""
    default = "pytorch" if "TORCHELASTIC_RUN_ID" in os.environ else "none"
    parser.add_argument(
        "--launcher", choices=["none", "pytorch", "slurm"], default=default, help="torchrun is detected"
    )
    parser.add_argument("--local-rank", "--local_rank", help=argparse.SUPPRESS)  # torch.distributed.launch passes it


def add_engine(parser: argparse.ArgumentParser) -> None:
    """Add the flags that choose how a checkpoint runs: ``--engine``, ``--precision`` and ``--calibration-root``."""
    parser.add_argument(
        "--engine", choices=["auto", "kernels", "torch"], help="default: auto, which takes the kernels for a long job"
    )
    parser.add_argument("--precision", choices=["fp32", "int8"], help="int8 runs on the kernels")
    add_calibration_root(parser)


def add_calibration_root(parser: argparse.ArgumentParser) -> None:
    """Add ``--calibration-root``, the folder of images that INT8 is calibrated on."""
    parser.add_argument(
        "--calibration-root", metavar="DIR", help="images to calibrate int8 on, once (default: the training data)"
    )


def add_face_detector(parser: argparse._ActionsContainer) -> None:
    """Add ``--face-detector`` to a parser, or to a group of its flags."""
    parser.add_argument("--face-detector", metavar="FILE", help="YuNet's ONNX file (default: download yunet_n)")
