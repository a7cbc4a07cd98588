"""COCO JSON: COCO's own tree, and the exports of labelling tools."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, TypeVar

import msgspec
import numpy as np

from ...errors import FileError
from ..folders import MAX_PATH, class_name, read_bytes, read_start, read_text
from ..problems import Fault, Problems, quoted
from ..split_names import split_of
from ..tree import name_of
from . import outlines
from .annotations import BOX, UNKNOWN_AREA, Annotations, recorded_size
from .arrangements import Collections
from .box_checks import CORNER_AND_SIZE

Id = int | str
Entry = TypeVar("Entry")
MAX_BYTES = 8 << 30
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)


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


class _Runs(msgspec.Struct):
    counts: list[int] | str
    size: tuple[int, int]


class _Outlined(_Annotation, gc=False):
    bbox: list[float] | None = None  # type: ignore[assignment]
    segmentation: list[list[float] | float] | _Runs | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: str | int | None = None


class _File(msgspec.Struct, Generic[Entry]):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Entry] = []


class Coco(Collections):
    """Ids may be numbers or text, in any order."""

    title, suffixes = "COCO JSON", (".json",)

    def is_standard(self) -> bool:
        return True

    def has_outlines(self) -> bool:
        outlined = re.compile(r'"segmentation"\s*:\s*(\[\s*\[?\s*-?\d|\{\s*")')
        return any(outlined.search(read_text(Path(file), MAX_BYTES)) for file in self.files)

    def recognises(self, file: str) -> bool:
        """Settings and statistics are not. A broken file may be, since it must be reported."""
        if name_of(file).startswith(_OTHER_TASKS):
            return False
        try:
            content = json.loads(read_bytes(Path(file), limit=1 << 20))
        except (ValueError, RecursionError):
            start = read_start(Path(file))
            by_name = split_of(name_of(file)) and '"shapes"' not in start
            return bool(by_name or re.search(r'"(images|annotations|categories|licenses)"\s*:\s*\[', start))
        return (
            isinstance(content, dict)
            and isinstance(content.get("images"), list)
            and bool({"categories", "annotations"} & {*content})
        )

    def parse(self, file: str, problems: Problems) -> Annotations:
        content, shapes, bad = _decode(file, self.wants_outlines)
        categories = sorted(content.categories, key=lambda category: _id_text(category.id).rjust(20))
        image_of = _positions([image.id for image in content.images], "images", file)
        label_of = _positions([category.id for category in categories], "categories", file)

        annotations, boxes = content.annotations, np.empty(len(content.annotations), BOX)
        for column, field, positions in (("image", "image_id", image_of), ("label", "category_id", label_of)):
            ids = [getattr(annotation, field) for annotation in annotations]
            lookup = {key: positions.get(_id_text(key), -1) for key in set(ids)}
            boxes[column] = [lookup[key] for key in ids]
            for at in np.flatnonzero(boxes[column] < 0).tolist():
                bad.append(
                    (
                        annotations[at].image_id,
                        f"an annotation has the {field} {ids[at]!s:.100}, which the file does not list",
                    )
                )
        corners = np.fromiter((annotation.bbox for annotation in annotations), ("f8", 4), len(boxes))
        with np.errstate(all="ignore"):  # absurd numbers are refused later, with their image's name
            corners[:, 2:] += corners[:, :2]
            boxes["box"] = corners
            boxes["area"] = [annotation.area or UNKNOWN_AREA for annotation in annotations]
        boxes["crowd"] = [bool(annotation.iscrowd or annotation.ignore) for annotation in annotations]

        names, sizes, sound = [image.file_name.replace("\\", "/") for image in content.images], [], []
        for name, image in zip(names, content.images, strict=True):
            sizes.append((0, 0))
            with problems.refusing():
                if len(name) > MAX_PATH or "\0" in name:
                    raise FileError(file, f"{quoted(name)} cannot be a file's name")
                sizes[-1] = recorded_size((image.width or 0, image.height or 0), file)
                sound.append(name)
        name_by_id = {key: names[position] for key, position in image_of.items()}
        classes, known = [str(category.name) for category in categories], (boxes["image"] >= 0) & (boxes["label"] >= 0)
        parents = {str(category.supercategory) for category in categories if category.supercategory != category.name}
        return Annotations(
            source=Path(file),
            classes=classes,
            images=names,
            sizes=sizes,
            boxes=boxes[known],
            outlines=[shape for shape, kept in zip(shapes, known, strict=False) if kept],
            faults=[Fault(name_by_id.get(_id_text(key), ""), file, cause) for key, cause in bad],
            files=[file],
            written_as=CORNER_AND_SIZE,
            image_ids={name: image.id for name, image in zip(names, content.images, strict=True)},
            class_ids={class_name(str(category.name)): category.id for category in categories},
            headings=parents - {classes[label] for label in np.unique(boxes["label"][known])},
        ).of(sound)


def _decode(
    file: str, with_outlines: bool
) -> tuple[_File[_Annotation], list[outlines.Outline | None], list[tuple[Id, str]]]:
    """The content; its outlines, if wanted; and the image and the fault of each annotation that is left out."""
    text = read_text(Path(file), MAX_BYTES)
    try:
        if not with_outlines:
            return msgspec.json.decode(text, type=_File[_Annotation], strict=False), [], []
    except _UNDECODABLE:
        pass  # one at a time, then
    try:
        content = msgspec.json.decode(text, type=_File[msgspec.Raw], strict=False)
    except _UNDECODABLE as error:
        raise FileError(file, f"is not valid COCO JSON: {error}") from None
    decoder, annotations, shapes, bad = msgspec.json.Decoder(_Outlined, strict=False), list[_Annotation](), [], []
    for number, raw in enumerate(content.annotations, 1):
        image: Id = ""
        try:
            image = (annotation := decoder.decode(raw)).image_id
            shape = _complete(annotation)
        except (*_UNDECODABLE, ValueError) as error:
            bad.append((image, f"annotation {number}: {error}"))
            continue
        annotations.append(annotation)
        shapes.append(shape)
    return _File(content.images, content.categories, annotations), shapes if with_outlines else [], bad


def _complete(annotation: _Outlined) -> outlines.Outline | None:
    """Give it the box of its polygons if it has none, and return its outline."""
    shape, parts = annotation.segmentation, list[np.ndarray]()
    if isinstance(shape, list):
        nested: Sequence[object] = (
            [shape] if shape and not isinstance(shape[0], list) else shape
        )  # some tools leave out a level
        parts = [
            np.reshape(part, (-1, 2))
            for part in nested
            if isinstance(part, list) and len(part) >= 6 and len(part) % 2 == 0
        ]
    if not np.isfinite(np.concatenate([np.empty((0, 2)), *parts])).all():
        raise ValueError("its polygon has a number that is not finite")
    if len(annotation.bbox or ()) != 4:
        if not parts:
            raise ValueError("its bbox should be four numbers")
        left, top, right, bottom = outlines.bounds(np.concatenate(parts)).tolist()
        annotation.bbox = [left, top, right - left, bottom - top]
    if isinstance(shape, _Runs):
        return outlines.run_lengths(shape.counts, shape.size)
    return outlines.polygons(parts) if parts else None


def _id_text(key: Id) -> str:
    """7, "7" and "007" are one id."""
    return (key.strip().lstrip("0") or "0") if isinstance(key, str) and key.strip().isdecimal() else str(key)


def _positions(ids: list[Id], kind: str, file: str) -> dict[str, int]:
    positions: dict[str, int] = {}
    for position, key in enumerate(ids):
        if positions.setdefault(_id_text(key), position) != position:
            raise FileError(file, f"two {kind} have the id {key}")
    return positions
