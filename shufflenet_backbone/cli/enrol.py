"""Add people to a gallery, remove them, or list them."""

import argparse
from pathlib import Path

from ..errors import FileError, InputError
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
    from shufflenet_runtime.faces.gallery import Gallery

    from ..data.problems import few
    from ..predicting import enrolment
    from ..predicting.folders import open_model

    if (options.name is not None) + bool(options.folders) + bool(options.remove) > 1:
        raise InputError("give only one of a name, --folders and --remove")
    if options.gallery.is_dir():
        raise FileError(options.gallery, "is a folder; give the model, and then the gallery's file")
    if options.name is not None and not options.photos:
        raise InputError(f"give a name and then its photos; got only {options.name!r}")
    if options.remove:
        gallery = enrolment.remove(options.gallery, options.remove)
    elif options.folders or options.photos:
        photos = (
            enrolment.photos_in_folders(options.folders)
            if options.folders
            else enrolment.photos_of(options.name, options.photos)
        )
        embedder, _ = open_model(options.model, len(photos), video=False, score_threshold=None, tile=None)
        gallery = enrolment.enrol(embedder, options.gallery, photos, options.face_detector, options.whole_images)
        print(f"Enrolled {few(sorted({name for name, _ in photos}))}.")
    else:
        for name, count in sorted((gallery := Gallery.read(options.gallery)).photo_counts().items()):
            print(f"{count:>5}  {name}")
    enrolled = len(gallery.photo_counts())
    print(f"The gallery {options.gallery} has {enrolled:,} enrolled, from {len(gallery.names):,} photos.")
    return 0
