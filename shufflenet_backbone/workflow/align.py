"""Making a folder of aligned faces, to train an embedder on."""

import shutil
from pathlib import Path
from typing import NamedTuple

from ..errors import FileError
from ..inference.opening import face_detector_file
from ..paths import check_output_folder, checked_path, checked_path_text
from ..predicting.alignment import write_crops
from ..predicting.folders import list_images


class Aligned(NamedTuple):
    """Where the crops are, how many there are, and why the other photos were left out."""

    folder: Path
    crops: int
    failures: list[FileError]


def align(photos: str | Path, out: str | Path, *, face_detector: str | Path | None = None) -> Aligned:
    """Copy a folder, with each photo replaced by the aligned crop of its face, as ``shufflenet align`` does.

    Args:
        photos: The folder, which usually has a folder for each person. Its ``pairs.txt`` is copied too.
        out: A new or empty folder.
        face_detector: YuNet's ONNX file. By default, ``yunet_n`` is downloaded.
    """
    source = checked_path("photos", photos)
    folder = check_output_folder(checked_path("out", out))
    face_detector = checked_path_text("face_detector", face_detector)

    names = list_images([source], folder)
    failures = write_crops(names, folder, face_detector_file(face_detector))
    pairs_file = source / "pairs.txt"
    if folder.exists() and pairs_file.is_file():
        shutil.copyfile(pairs_file, folder / pairs_file.name)
    return Aligned(folder, len(names) - len(failures), failures)
