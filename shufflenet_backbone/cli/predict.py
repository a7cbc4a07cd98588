"""Run a checkpoint on images, and write drawn pictures and JSON."""

import argparse
import sys
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: predictions/N)")
    parser.add_argument("--score-threshold", type=float, default=0.3, help="for boxes (default: 0.3)")
    parser.add_argument("--no-pictures", action="store_true", help="write only JSON and masks, which is quicker")
    parser.add_argument("--config", help="a config file or name, for a checkpoint without its own")
    arguments.add_engine(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    from ..workflow.folder_prediction import RESULTS, list_images, next_output_folder, predict_files
    from ..workflow.outputs import check_output_folder
    from ..workflow.predictor import Predictor

    files, out = list_images(options.images), check_output_folder(options.out or next_output_folder())
    predictor = Predictor(
        options.checkpoint,
        options.config,
        engine=options.engine,
        precision=options.precision,
        score_threshold=options.score_threshold,
        threads=1 if len(files) > 1 else None,  # several images at once use the cores better
        expected_images=len(files),
        calibration_root=options.calibration_root,
        cfg_options=options.cfg_options,
    )
    failures = predict_files(predictor, files, out, pictures=not options.no_pictures)
    print(f"{len(files) - len(failures)} of {len(files)} images done: {out / RESULTS}")
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0
