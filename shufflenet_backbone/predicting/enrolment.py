"""Changing who is in a gallery's file. A gallery changes whole or not at all."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from shufflenet_runtime.faces.gallery import Gallery
from shufflenet_runtime.faces.recogniser import Recogniser
from shufflenet_runtime.images.reading import SUFFIXES
from shufflenet_runtime.pipeline import Pipeline

from ..data.folders import is_visible
from ..errors import FileError, InputError
from .folders import list_images


class NamedPhoto(NamedTuple):
    """A photo, with the name of whom it shows."""

    name: str
    file: Path


def photos_of(name: str, sources: Sequence[Path]) -> list[NamedPhoto]:
    """Return the images of these files and folders, all under one name.

    A slip here could let the wrong person in, so arguments that look like one are refused.
    """
    if Path(name).suffix.lower() in SUFFIXES:
        raise InputError(f"{name} stands where the name should. Give the model, the gallery, the name and the photos")
    files = list_images(sources)
    for source in sources:
        folders_with_photos = {file.parent for file in files if source in file.parents}
        if len(folders_with_photos) > 1:
            advice = "Give it to --folders if they are several people, or else give each folder by itself"
            raise FileError(source, f"has photos in several folders. {advice}")
    return [NamedPhoto(name, file) for file in files]


def photos_in_folders(root: Path) -> list[NamedPhoto]:
    """Return each image under ``root``, with the name of the folder in ``root`` that holds it."""
    if not root.is_dir():
        raise FileError(root, "no such folder")
    photos = []
    for file in list_images([root]):
        parts = file.relative_to(root).parts
        if len(parts) == 1:
            raise FileError(file, "is in no folder, so it has no name")
        photos.append(NamedPhoto(parts[0], file))
    names = {photo.name for photo in photos}
    for folder in root.iterdir():
        if folder.is_dir() and is_visible(folder.name) and folder.name not in names:
            raise FileError(folder, "holds no images, so that person cannot be enrolled")
    return photos


def start_gallery(embedder: Pipeline, file: Path, face_detector: Path | None) -> Recogniser:
    """Return a recogniser with an empty gallery, to be saved as ``file``. With no detector, it takes whole images."""
    gallery = Recogniser.new_gallery(embedder, face_detector)
    gallery.will_be_at(file)
    return Recogniser(embedder, gallery)


def check_same_detector(gallery: Gallery, file: Path, face_detector: Path | None) -> None:
    """Raise ``FileError`` unless the gallery in ``file`` was started with this detector. None is for whole images."""
    content = face_detector.read_bytes() if face_detector else b""
    if content != gallery.face_detector:
        raise FileError(file, "was started with another --face-detector or --whole-images; leave the flag out")


def add_photos(recogniser: Recogniser, file: Path, photos: Sequence[NamedPhoto]) -> Gallery:
    """Add the photos to the recogniser's gallery, save it as ``file``, and return it."""
    recogniser.enrol(tqdm(photos, "Enrolling", leave=False, disable=None))
    recogniser.gallery.write(file)
    return recogniser.gallery


def remove_names(file: Path, names: Sequence[str]) -> Gallery:
    """Take all the entries of these names out of the gallery in ``file``, and return what is left."""
    gallery = Gallery.read(file)
    gallery.remove(names)
    gallery.write(file)
    return gallery
