"""Cropping and aligning the face in each of many photos."""

from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from shufflenet_runtime.cores import usable_cores
from shufflenet_runtime.faces.finding import READ_AT_LEAST, TEMPLATE_SIDE, FaceFinder
from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.inputs import as_picture

from ..errors import FileError

BYSTANDER_AREA = 1 / 4  # a face of at most this share of the largest one's area is a bystander's


def write_crops(names: dict[Path, str], out: Path, face_detector: Path) -> list[FileError]:
    """Write each photo's main face into ``out``, under the photo's name. Return why the others were left out."""
    finder = FaceFinder(face_detector.read_bytes(), usable_cores())
    failures = []
    for file, name in tqdm(names.items(), "Aligning", leave=False, disable=None):
        try:
            crop = _main_face(finder, file)
        except FileError as error:
            failures.append(error)
            continue
        crop_file = out / f"{name}.jpg"
        crop_file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(crop).save(crop_file, quality=95, subsampling=0)
    return failures


def _main_face(finder: FaceFinder, file: Path) -> np.ndarray:
    """Return the aligned crop of the largest face. Raise ``FileError`` if there is none, or if another rivals it."""
    picture = as_picture(file, None, READ_AT_LEAST, page=0)
    faces = finder(picture, Size.of_setting(TEMPLATE_SIDE))
    areas = np.array([np.prod(face.box[2:] - face.box[:2]) for face in faces])
    large_faces = np.count_nonzero(areas > BYSTANDER_AREA * areas.max(initial=0))
    if large_faces == 0:
        raise FileError(file, "has no face")
    if large_faces > 1:
        raise FileError(file, f"has {large_faces} faces of about one size")
    return faces[areas.argmax()].crop
