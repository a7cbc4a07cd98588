"""Write a trained model as ONNX, for ncnn, or as a C library."""

import argparse
import re
from pathlib import Path

from . import arguments


def _size(text: str) -> tuple[int, int]:
    if not (match := re.fullmatch(r"([1-9]\d{0,3})(?:x([1-9]\d{0,3}))?", text)):
        raise argparse.ArgumentTypeError(f"must be like 320 or 640x480, with sides under 10000; got {text!r}")
    return int(match[1]), int(match[2] or match[1])


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint")
    parser.add_argument("--format", required=True, choices=["onnx", "ncnn", "native"])
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--precision", choices=["fp32", "fp16", "int8"], default="fp32")
    parser.add_argument("--size", type=_size, metavar="WxH", help="the input's size (default: as in evaluation)")
    parser.add_argument(
        "--target", choices=["x86-64", "x86-64-vnni", "arm64", "android"], default="x86-64", help="for native"
    )
    parser.add_argument("--raw", action="store_true", help="ONNX: leave out a detector's box decoding and NMS")
    parser.add_argument("--score-threshold", type=float, default=0.3, help="ONNX: for decoded boxes (default: 0.3)")
    parser.add_argument("--sample", type=Path, metavar="IMAGE", help="to check on and include (default: generated)")
    parser.add_argument("--config", help="a config file or name, for a checkpoint without its own")
    arguments.add_calibration_root(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    from ..workflow.export import export
    from ..workflow.predictor import Predictor

    overrides = (options.cfg_options or {}) | (dict(image_size=options.size) if options.size else {})
    predictor = Predictor(
        options.checkpoint,
        options.config,
        engine="torch",
        score_threshold=options.score_threshold,
        cfg_options=overrides,
    )
    settings = {
        name: getattr(options, name) for name in ("precision", "size", "target", "raw", "sample", "calibration_root")
    }
    print(f"Wrote {options.out}, and {export(predictor, options.format, options.out, **settings)}.")
    return 0
