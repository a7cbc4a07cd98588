"""Run a checkpoint or an export on images, videos or a camera, and write drawn pictures and JSON."""

import argparse
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet predict``."""
    parser.add_argument("model", help="a checkpoint, or an export's folder")
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="images, folders of them, videos, a camera's number or a URL"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: predictions/N)")
    arguments.add_score_threshold(parser)
    arguments.add_tile(parser)
    parser.add_argument("--no-pictures", action="store_true", help="write only JSON and masks, which is quicker")
    parser.add_argument(
        "--labels", choices=["coco", "yolo", "voc"], help="also write the boxes as a data set, to correct"
    )
    parser.add_argument("--gallery", type=Path, metavar="FILE", help="name the faces, from `shufflenet enrol`'s file")
    parser.add_argument(
        "--false-accept-rate", type=arguments.fraction, metavar="RATE", help="of naming a stranger (default: 0.001)"
    )
    parser.add_argument("--config", help="a config file or name, for a checkpoint without its own")
    arguments.add_engine(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    """Write the results of every image and video, and return 1 if any failed."""
    from ..workflow.predict import predict

    predicted = predict(**arguments.given(options), on_written=_print_written)
    return 1 if predicted.failures else 0


def _print_written(description: str, path: Path) -> None:
    print(f"{description}: {path}")
