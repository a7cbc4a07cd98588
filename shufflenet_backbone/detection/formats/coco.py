"""COCO JSON: COCO's own tree, and the exports of labelling tools."""

import json
import os
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from ...data.folders import (
    MAX_PATH,
    LenientPaths,
    choose_split,
    exists,
    files_in,
    read_bytes,
    read_text,
    split_of,
    subfolders,
)
from ...data.problems import Problems, quoted
from ...errors import FileError
from ..box_checks import CORNER_AND_SIZE
from .annotations import BOX, UNKNOWN_AREA, Annotations, recorded_size

Id = int | str
MAX_BYTES = 8 << 30
_FOREIGN_PARTS = 16  # the most folders of another machine that a name may start with
_MOST_FILES = 16  # a folder with more has a file for each image, which is another format
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


# Decoding into these skips all else, such as the polygons that are most of COCO's bytes.
class _Image(msgspec.Struct, gc=False):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Annotation(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Id
    bbox: tuple[float, float, float, float]
    area: float | None = None
    iscrowd: bool | None = None
    ignore: bool | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: str | int | None = None


class _File(msgspec.Struct):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def read(root: Path, split: str, problems: Problems) -> Annotations | None:
    """Read the split's JSON file from ``root`` or a folder directly in it, or return None if there is none."""
    candidates = []
    for folder in [root, *subfolders(root)]:
        files = [file for file in files_in(folder, ".json") if not file.name.startswith(_OTHER_TASKS)]
        if len(files) <= _MOST_FILES:
            candidates += [(_split_named(file, root), file) for file in files]
    candidates = [(name, file) for name, file in candidates if not _is_other_json(file)]
    file, unsplit = choose_split(candidates, split)
    return replace(read_file(file, root, problems), unsplit=unsplit) if file else None


def _is_other_json(file: Path) -> bool:
    """Settings or statistics. A broken file does not count as such: it must be reported."""
    try:
        content = json.loads(read_bytes(file, limit=1 << 20))
    except (ValueError, RecursionError):
        return False
    return not (isinstance(content, dict) and isinstance(content.get("images"), list))


def _split_named(path: Path, root: Path) -> str | None:
    return split_of(os.path.relpath(path, root))


def read_file(file: Path, root: Path, problems: Problems, image_dir: Path | None = None) -> Annotations:
    """Read one JSON file, whose images are in ``image_dir`` or else are looked for under ``root``."""
    try:
        content = msgspec.json.decode(read_text(file, MAX_BYTES), type=_File, strict=False)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise FileError(file, f"is not valid COCO JSON: {error}") from None
    categories = sorted(content.categories, key=lambda category: _id_text(category.id).rjust(20))
    image_of = _positions([image.id for image in content.images], "images", file)
    label_of = _positions([category.id for category in categories], "categories", file)

    boxes = np.empty(len(content.annotations), BOX)
    for column, field, positions in (("image", "image_id", image_of), ("label", "category_id", label_of)):
        ids = [getattr(annotation, field) for annotation in content.annotations]
        lookup = {key: positions.get(_id_text(key), -1) for key in set(ids)}
        boxes[column] = [lookup[key] for key in ids]
        for key in sorted(str(key) for key, position in lookup.items() if position < 0):
            problems.refuse(file, f"an annotation has the {field} {key[:100]}, which the file does not list")
    corners = np.fromiter((annotation.bbox for annotation in content.annotations), ("f8", 4), len(boxes))
    with np.errstate(all="ignore"):  # absurd numbers are refused later, with their image's name
        corners[:, 2:] += corners[:, :2]
        boxes["box"] = corners
        boxes["area"] = [annotation.area or UNKNOWN_AREA for annotation in content.annotations]
    boxes["crowd"] = [bool(annotation.iscrowd or annotation.ignore) for annotation in content.annotations]

    boxes = boxes[boxes["image"] >= 0]
    spoilt, rows, names, sizes = set(boxes["image"][boxes["label"] < 0].tolist()), [], [], []
    for row, image in enumerate(content.images):
        with problems.refusing():
            if len(image.file_name) > MAX_PATH or "\0" in image.file_name:
                raise FileError(file, f"{quoted(image.file_name)} cannot be a file's name")
            if row not in spoilt:
                sizes.append(recorded_size(image.width or 0, image.height or 0, file))
                names.append(image.file_name.replace("\\", "/"))
                rows.append(row)
    boxes = boxes[np.isin(boxes["image"], rows)]
    boxes["image"] = np.searchsorted(rows, boxes["image"])
    classes = [str(category.name) for category in categories]
    parents = {str(category.supercategory) for category in categories if category.supercategory != category.name}
    return Annotations(
        source=file,
        classes=classes,
        images=_locate_images(names, {image_dir: ()} if image_dir else _image_folders(file, root), file),
        sizes=sizes,
        boxes=boxes,
        written_as=CORNER_AND_SIZE,
        headings=parents - {classes[label] for label in np.unique(boxes["label"])},
    )


def _id_text(key: Id) -> str:
    """7, "7" and "007" are one id."""
    return (key.strip().lstrip("0") or "0") if isinstance(key, str) and key.strip().isdecimal() else str(key)


def _positions(ids: list[Id], kind: str, file: Path) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, key in enumerate(ids):
        if positions.setdefault(_id_text(key), position) != position:
            raise FileError(file, f"two {kind} have the id {key}")
    return positions


def _image_folders(file: Path, root: Path) -> dict[Path, tuple[bool, ...]]:
    """Each with how likely its name makes it. Splits often reuse file names, so another split's is never one."""
    split = _split_named(file, root)
    folders = [root, *subfolders(root)]
    folders += [inner for folder in folders[1:17] for inner in subfolders(folder)[:16]]
    return {
        folder: (own is not None, folder.name in file.stem, folder == file.parent, "image" in folder.name.lower())
        for folder in folders
        if (own := _split_named(folder, root)) in (split, None) or split is None
    }


def _locate_images(names: list[str], folders: dict[Path, tuple[bool, ...]], file: Path) -> list[str]:
    """Find the folder, and how many leading parts of the names belong to the labeller's machine."""
    sample, paths = names[:: len(names) // 8 + 1], LenientPaths()

    def shortened(name: str, parts: int) -> str:
        return name.split("/", parts)[-1]

    def merit(folder: Path, parts: int) -> tuple[int, int, tuple[bool, ...]]:
        return sum(exists(paths.find(folder / shortened(name, parts))) for name in sample), -parts, folders[folder]

    depth = min(max((name.count("/") for name in sample), default=0), _FOREIGN_PARTS)
    merits = {(folder, parts): merit(folder, parts) for parts in range(depth + 1) for folder in folders}
    best = max(merits.values())
    (folder, parts), *tied = [choice for choice in merits if merits[choice] == best]
    for other, _ in tied if best[0] else ():
        if (other / shortened(sample[0], parts)).resolve() != (folder / shortened(sample[0], parts)).resolve():
            raise FileError(
                file, f"its images could be those in {folder} or in {other}; name each folder for its split"
            )
    names = [shortened(name, parts) for name in names]
    return [name if name.startswith("/") else f"{folder}/{name}" for name in names]
