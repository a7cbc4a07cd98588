"""Adding people to a gallery, removing them, or reading who is in it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from shufflenet_runtime.faces.gallery import Gallery
from shufflenet_runtime.faces.recogniser import Recogniser
from shufflenet_runtime.pipeline import Pipeline

from ..configs.ranges import SWITCH
from ..errors import FileError, InputError
from ..inference.opening import face_detector_file, open_model
from ..paths import check_is_path, checked_path, checked_path_text
from ..predicting import enrolment


class Enrolled(NamedTuple):
    """A gallery as it now is, and who was added to it."""

    gallery: Gallery
    added: list[str]  # sorted


def enrol(
    model: str | Path,
    gallery: str | Path,
    name: str | None = None,
    photos: Sequence[str | Path] = (),
    *,
    folders: str | Path | None = None,
    remove: Sequence[str] | None = None,
    face_detector: str | Path | None = None,
    whole_images: bool = False,
) -> Enrolled:
    """Change a gallery, as ``shufflenet enrol`` does. With none of ``name``, ``folders`` and ``remove``, only read it.

    Args:
        model: An embedder's checkpoint, or its export's folder.
        gallery: The gallery's file, which is made if need be.
        name: Whom to add.
        photos: Photos of that person alone, or folders of them.
        folders: A folder with a folder of photos for each person, to add under that folder's name.
        remove: The names to forget.
        face_detector: YuNet's ONNX file, for a new gallery. By default, ``yunet_n`` is downloaded.
        whole_images: Make a new gallery compare whole images, as of products, and not faces.
    """
    check_is_path("model", model)
    file = checked_path("gallery", gallery)
    face_detector = checked_path_text("face_detector", face_detector)
    SWITCH.check("whole_images", whole_images)
    if whole_images and face_detector:
        raise InputError("give only one of --face-detector and --whole-images")
    changes = [name is not None, bool(folders), bool(remove)]
    if changes.count(True) > 1:
        raise InputError("give only one of a name, --folders and --remove")
    if file.is_dir():
        raise FileError(file, "is a folder; give the model, and then the gallery's file")
    if name is not None and not photos:
        raise InputError(f"give a name and then its photos; got only {name!r}")
    if photos and name is None:
        raise InputError("give a name with the photos")

    if remove:
        return Enrolled(enrolment.remove_names(file, remove), added=[])
    if folders:
        named_photos = enrolment.photos_in_folders(checked_path("folders", folders))
    elif name is not None:
        named_photos = enrolment.photos_of(name, [checked_path("photos", photo) for photo in photos])
    else:
        return Enrolled(Gallery.read(file), added=[])

    embedder = open_model(model, len(named_photos)).pipeline
    recogniser = _recogniser_for(embedder, file, face_detector, whole_images)
    changed = enrolment.add_photos(recogniser, file, named_photos)
    return Enrolled(changed, added=sorted({photo.name for photo in named_photos}))


def _recogniser_for(embedder: Pipeline, file: Path, face_detector: str | None, whole_images: bool) -> Recogniser:
    """Return a recogniser with the gallery in ``file``, or with a new one if there is no such file."""
    if not file.resolve().parent.is_dir():
        raise FileError(file.parent, "no such folder")
    if not file.exists():
        detector = None if whole_images else face_detector_file(face_detector)
        return enrolment.start_gallery(embedder, file, detector)
    # A gallery holds its own detector, so one is looked for only if the user asked for it.
    recogniser = Recogniser(embedder, file)
    if whole_images or face_detector:
        detector = None if whole_images else face_detector_file(face_detector)
        enrolment.check_same_detector(recogniser.gallery, file, detector)
    return recogniser
