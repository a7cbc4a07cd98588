"""Changing a gallery's file, and aligning faces to train on. A gallery changes whole or not at all."""

import shutil
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from shufflenet_runtime.cores import usable_cores
from shufflenet_runtime.faces.finding import READ_AT_LEAST, TEMPLATE_SIDE, FaceFinder
from shufflenet_runtime.faces.gallery import Gallery
from shufflenet_runtime.faces.recogniser import Recogniser
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.inputs import as_picture
from shufflenet_runtime.images.reading import SUFFIXES
from shufflenet_runtime.pipeline import Pipeline

from ..data.folders import is_visible
from ..errors import FileError, InputError
from ..paths import check_output_folder
from .folders import list_images

USUAL_DETECTOR = "yunet_n"


def photos_of(name: str, sources: Sequence[Path]) -> list[tuple[str, Path]]:
    """Each of these images, and each in these folders, with the name. A slip here could let the wrong person in."""
    if Path(name).suffix.lower() in SUFFIXES:
        raise InputError(f"{name} stands where the name should. Give the model, the gallery, the name and the photos")
    files = list_images(sources)
    for source in filter(Path.is_dir, sources):
        if len({file.parent for file in files if source in file.parents}) > 1:
            advice = "Give it to --folders if they are several people, or else give each folder by itself"
            raise FileError(source, f"has photos in several folders. {advice}")
    return [(name, file) for file in files]


def photos_in_folders(root: Path) -> list[tuple[str, Path]]:
    """Each image under ``root``, with the name of the folder there that holds it."""
    if not root.is_dir():
        raise FileError(root, "no such folder")
    photos = [(file.relative_to(root).parts, file) for file in list_images([root])]
    if stray := next((file for parts, file in photos if len(parts) == 1), None):
        raise FileError(stray, "is in no folder, so it has no name")
    named = {parts[0] for parts, _ in photos}
    for folder in root.iterdir():
        if folder.is_dir() and is_visible(folder.name) and folder.name not in named:
            raise FileError(folder, "holds no images, so that person cannot be enrolled")
    return [(parts[0], file) for parts, file in photos]


def enrol(
    embedder: Pipeline, file: Path, photos: Sequence[tuple[str, Path]], face_detector: str | None, whole_images: bool
) -> Gallery:
    """Add the named photos. The other arguments are for a gallery that does not exist yet."""
    if not file.resolve().parent.is_dir():
        raise FileError(file.parent, "no such folder")
    if file.exists():
        recogniser = Recogniser(embedder, file)
        if whole_images or face_detector:
            asked = b"" if whole_images else _detector_file(face_detector).read_bytes()
            if asked != recogniser.gallery.face_detector:
                cause = "was started with another --face-detector or --whole-images"
                raise FileError(file, f"{cause}; leave the flag out")
    else:
        detector = None if whole_images else _detector_file(face_detector)
        gallery = Recogniser.new_gallery(embedder, detector)
        gallery.will_be_at(file)
        recogniser = Recogniser(embedder, gallery)
    recogniser.enrol(tqdm(photos, "Enrolling", leave=False, disable=None))
    recogniser.gallery.write(file)
    return recogniser.gallery


def remove(file: Path, names: Sequence[str]) -> Gallery:
    """Take out all the entries of these names."""
    gallery = Gallery.read(file)
    gallery.remove(names)
    gallery.write(file)
    return gallery


def align_folder(source: Path, out: Path, face_detector: str | None) -> tuple[int, list[FileError]]:
    """Copy the folder, with each photo as its face's crop. Returns how many there are, and why others were left out."""
    files, failures = list_images([source], check_output_folder(out)), []
    finder = FaceFinder(_detector_file(face_detector).read_bytes(), usable_cores())
    for file, name in tqdm(files.items(), "Aligning", leave=False, disable=None):
        try:
            crop = _main_face(finder, file)
        except FileError as error:
            failures.append(error)
            continue
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(out / f"{name}.jpg", quality=95, subsampling=0)
    if out.exists() and (pairs := source / "pairs.txt").is_file():
        shutil.copyfile(pairs, out / pairs.name)
    return len(files) - len(failures), failures


def _main_face(finder: FaceFinder, file: Path) -> np.ndarray:
    faces = finder(as_picture(file, None, READ_AT_LEAST, page=0), Size.of_setting(TEMPLATE_SIDE))
    areas = np.array([np.prod(face.box[2:] - face.box[:2]) for face in faces])
    rivals = (areas > areas.max(initial=0) / 4).sum()  # one of half the width is a bystander's
    if rivals != 1:
        raise FileError(file, f"has {rivals} faces of about one size" if rivals else "has no face")
    return faces[areas.argmax()].crop


def _detector_file(source: str | None) -> Path:
    if source and Path(source).is_file():
        return Path(source)
    from ..weights.catalogue import FACE_DETECTORS, locate  # which imports PyTorch

    if source not in (None, *FACE_DETECTORS):
        raise InputError(f"{source}: neither a file nor one of {', '.join(FACE_DETECTORS)}")
    try:
        return locate(source or USUAL_DETECTOR)
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')} with --face-detector") from None
