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
    from ..workflow.align import align

    aligned = align(**arguments.given(options))
    for failure in aligned.failures:
        print(f"left out {failure}", file=sys.stderr)
    total = aligned.crops + len(aligned.failures)
    print(f"{aligned.crops:,} of {total:,} photos aligned: {aligned.folder}")
    return 0 if aligned.crops else 1
