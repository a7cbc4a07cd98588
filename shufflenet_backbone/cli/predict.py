"""Run a checkpoint or an export on images, and write drawn pictures and JSON."""

import argparse
import sys
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet predict``."""
    parser.add_argument("model", help="a checkpoint, or an export's folder")
    parser.add_argument("images", nargs="+", type=Path, help="image files, or folders of them")
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: predictions/N)")
    arguments.add_score_threshold(parser)
    parser.add_argument("--no-pictures", action="store_true", help="write only JSON and masks, which is quicker")
    parser.add_argument("--config", help="a config file or name, for a checkpoint without its own")
    arguments.add_engine(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    """Write the results of every image, and return 1 if any image failed."""
    from ..workflow.folder_prediction import job_of, list_images, open_model, output_folder, predict_files
    from ..workflow.results_file import NAME

    files = list_images(options.images, options.out or Path("predictions"))
    settings = arguments.given(options, "model", "images", "out", "no_pictures", "score_threshold")
    predictor, digest = open_model(options.model, len(files), options.score_threshold, **settings)
    out = output_folder(options.out, job := job_of(digest, options.images, files, not options.no_pictures))
    try:
        done, failures = predict_files(predictor, files, out, job, pictures=not options.no_pictures)
    except (KeyboardInterrupt, OSError):
        print(f"Stopped. The results so far are in {out / NAME}; the same command does the rest.", file=sys.stderr)
        raise
    print(f"{done} of {done + len(failures)} images done: {out / NAME}")
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0
