"""Add people to a gallery, remove them, or list them."""

import argparse
from pathlib import Path

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet enrol``."""
    parser.add_argument("model", help="an embedder's checkpoint, or its export's folder")
    parser.add_argument("gallery", type=Path, help="a file, which is made if need be")
    parser.add_argument("name", nargs="?", help="whom to add")
    parser.add_argument(
        "photos", nargs="*", type=Path, metavar="PHOTO", help="of that person alone, or folders of them"
    )
    parser.add_argument("--folders", type=Path, metavar="DIR", help="add each of its folders, under that name")
    parser.add_argument("--remove", nargs="+", metavar="NAME", help="forget these")
    finding = parser.add_mutually_exclusive_group()
    arguments.add_face_detector(finding)
    finding.add_argument("--whole-images", action="store_true", help="compare whole images, as of products")


def run(options: argparse.Namespace) -> int:
    """Make the change and print the gallery's size; or, with none asked for, list who is in it."""
    from ..data.problems import few
    from ..workflow.enrol import enrol

    gallery, added = enrol(**arguments.given(options))
    photo_counts = gallery.photo_counts()
    if added:
        print(f"Enrolled {few(added)}.")
    elif not options.remove:
        for name, count in sorted(photo_counts.items()):
            print(f"{count:>5}  {name}")
    print(f"The gallery {options.gallery} has {len(photo_counts):,} enrolled, from {len(gallery.names):,} photos.")
    return 0
