"""Finding the images in the files and folders that a user names."""

import os
from collections.abc import Sequence
from pathlib import Path

from shufflenet_runtime.video.sources import is_video

from ..data.folders import files_under
from ..errors import FileError
from ..notes import notes
from .names import LONGEST_NAME, UniqueNames


def list_images(sources: Sequence[Path], out: Path | None = None) -> dict[Path, str]:
    """Return each image of these files and folders, with a name for its results that no other has.

    An image keeps its subfolders in its name, as in ``cats/tom``. Those under ``out`` are results, and are left out.
    """
    names: dict[Path, str] = {}
    unique_names = UniqueNames()
    for source in sources:
        if not source.exists():
            raise FileError(source, "no such file or folder")
        is_folder = source.is_dir()
        images = _images_in(source) if is_folder else [source]
        for image in _outside(out, images, source):
            if image in names:
                continue
            subfolder = image.parent.relative_to(source) if is_folder else Path()
            stem = os.fsdecode(os.fsencode(image.stem)[:LONGEST_NAME])
            names[image] = unique_names.claim(str(subfolder / stem))
    return names


def _images_in(folder: Path) -> list[Path]:
    """Return the folder's images at any depth, and tell the user of the files that are not images."""
    images = [Path(file) for file in files_under(folder)]
    all_files = list(files_under(folder, [""]))
    advice = ""
    if any(is_video(file) for file in all_files):
        advice = f" To run its videos, name them, as in {folder / '*.mp4'}."
    if not images:
        raise FileError(folder, f"holds no images.{advice}".rstrip("."))
    passed_over = len(all_files) - len(images)
    if passed_over > 0:
        notes.warning(f"{folder}: {passed_over:,} files are not images, and are passed over.{advice}")
    return images


def _outside(out: Path | None, images: list[Path], source: Path) -> list[Path]:
    """Return the source's images without those under ``out``, if that is a folder inside the source."""
    if out is None or source.resolve() not in out.resolve().parents:
        return images
    results_folder = source / out.resolve().relative_to(source.resolve())
    return [image for image in images if not image.is_relative_to(results_folder)]
