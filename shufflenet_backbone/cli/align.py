"""Crop and align the face in each photo, to train an embedder on."""

import argparse
import sys
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet align``."""
    parser.add_argument("photos", type=Path, metavar="DIR", help="usually with a folder for each person")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new or empty folder")
    arguments.add_face_detector(parser)


def run(options: argparse.Namespace) -> int:
    """Write the crops, name the photos that give none, and return 1 if none gave one."""
    from ..predicting.enrolment import align_folder

    done, failures = align_folder(options.photos, options.out, options.face_detector)
    for failure in failures:
        print(f"left out {failure}", file=sys.stderr)
    print(f"{done:,} of {done + len(failures):,} photos aligned: {options.out}")
    return 0 if done else 1
