"""Write a trained model as ONNX, for ncnn, or as a C library."""

import argparse
from pathlib import Path

from ..exporting.targets import DEFAULT_TARGET, TARGETS
from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet export``."""
    parser.add_argument("checkpoint")
    parser.add_argument("--format", required=True, choices=["onnx", "ncnn", "native"])
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument("--precision", choices=["fp32", "fp16", "int8"], default="fp32")
    parser.add_argument(
        "--size",
        "--image-size",
        type=arguments.size,
        metavar="WxH",
        help="the input's size (default: as in evaluation)",
    )
    parser.add_argument("--target", choices=TARGETS, default=DEFAULT_TARGET, help="for native")
    parser.add_argument("--name", help="for native: what its files and symbols are called (default: model)")
    parser.add_argument("--raw", action="store_true", help="ONNX: leave out a detector's box decoding and NMS")
    arguments.add_score_threshold(parser)
    parser.add_argument("--sample", type=Path, metavar="IMAGE", help="to check on and include (default: generated)")
    parser.add_argument("--config", help="a config file or name, for a checkpoint without its own")
    arguments.add_calibration_root(parser)
    arguments.add_config_options(parser, image_size=False)


def run(options: argparse.Namespace) -> int:
    """Write the export, and print how well it agrees with PyTorch."""
    from ..workflow.export import export

    exported = export(**arguments.given(options))
    if exported.on_own_images:
        images = f"{exported.trials} of your images"
    elif options.sample:
        images = f"your sample and {exported.trials - 1} generated images"
    else:
        images = f"{exported.trials} generated images"
    if options.precision == "int8":
        images += ", in varied light"
    print(f"Wrote {exported.folder}, with an input of {exported.size}, and {exported.check}.")
    print(f"On {images}, its results agree with PyTorch's {exported.agreement:.0%}.")
    return 0
