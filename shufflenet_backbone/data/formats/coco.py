"""This module reads COCO JSON, both in COCO's own tree and as labelling tools export it."""

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import msgspec
import numpy as np

from ...errors import FileError
from ..folders import MAX_PATH, class_name, read_bytes, read_start, read_text
from ..problems import Fault, Problems, quoted
from ..split_names import split_of
from ..tree import name_of
from . import outlines
from .annotations import BOX, UNKNOWN_AREA, UNKNOWN_SIZE, Annotations, recorded_size
from .arrangements import Collections
from .box_checks import CORNER_AND_SIZE

Id = int | str
Entry = TypeVar("Entry")
MAX_BYTES = 8 << 30
_MOST_BYTES_TO_PARSE = 1 << 20  # only to learn a file's format; a larger one is judged by its start
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_")
_UNDECODABLE = (msgspec.DecodeError, UnicodeError, RecursionError)
_COCO_LIST = re.compile(r'"(images|annotations|categories|licenses)"\s*:\s*\[')
_FILLED_SEGMENTATION = re.compile(r'"segmentation"\s*:\s*(\[\s*\[?\s*-?\d|\{\s*")')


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


class _RunLengths(msgspec.Struct):
    counts: list[int] | str
    size: tuple[int, int]


class _OutlinedAnnotation(_Annotation, gc=False):
    bbox: list[float] | None = None  # type: ignore[assignment]
    segmentation: list[list[float] | float] | _RunLengths | None = None


class _Category(msgspec.Struct):
    id: Id
    name: str | int
    supercategory: str | int | None = None


class _File(msgspec.Struct, Generic[Entry]):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[Entry] = []


class _BadAnnotation(NamedTuple):
    image_id: Id  # empty if even that could not be read
    cause: str


class Coco(Collections):
    """This reads COCO JSON, whose ids may be numbers or text, in any order."""

    title = "COCO JSON"
    suffixes = (".json",)

    def is_standard(self) -> bool:
        return True

    def has_outlines(self) -> bool:
        return any(_FILLED_SEGMENTATION.search(read_text(Path(file), MAX_BYTES)) for file in self.files)

    def recognises(self, file: str) -> bool:
        """Return whether ``file`` is COCO JSON. A broken file may count, since it must be reported."""
        if name_of(file).startswith(_OTHER_TASKS):
            return False
        try:
            content = json.loads(read_bytes(Path(file), _MOST_BYTES_TO_PARSE))
        except (ValueError, RecursionError):  # it is broken, or large
            start = read_start(Path(file))
            is_labelme = '"shapes"' in start
            if split_of(name_of(file)) and not is_labelme:
                return True
            return bool(_COCO_LIST.search(start))
        if not isinstance(content, dict) or not isinstance(content.get("images"), list):
            return False
        return "categories" in content or "annotations" in content

    def parse(self, file: str, problems: Problems) -> Annotations:
        content, shapes, bad = _decode(file, self.wants_outlines)
        categories = sorted(content.categories, key=lambda category: _id_text(category.id).rjust(20))
        classes = [str(category.name) for category in categories]
        names = [image.file_name.replace("\\", "/") for image in content.images]
        row_by_id = _positions([image.id for image in content.images], "images", file)
        label_by_id = _positions([category.id for category in categories], "categories", file)

        boxes = _boxes_of(content.annotations, row_by_id, label_by_id)
        bad += _with_unlisted_ids(content.annotations, boxes)
        is_listed = (boxes["image"] >= 0) & (boxes["label"] >= 0)
        boxes = boxes[is_listed]
        name_by_id = {key: names[row] for key, row in row_by_id.items()}
        faults = [Fault(name_by_id.get(_id_text(image_id), ""), file, cause) for image_id, cause in bad]

        sizes = [UNKNOWN_SIZE] * len(names)
        sound_names = []
        for row, (name, image) in enumerate(zip(names, content.images, strict=True)):
            with problems.refusing():
                if len(name) > MAX_PATH or "\0" in name:
                    raise FileError(file, f"{quoted(name)} cannot be a file's name")
                sizes[row] = recorded_size((image.width or 0, image.height or 0), file)
                sound_names.append(name)

        parents = {str(category.supercategory) for category in categories if category.supercategory != category.name}
        classes_with_boxes = {classes[label] for label in np.unique(boxes["label"])}
        annotations = Annotations(
            source=Path(file),
            classes=classes,
            images=names,
            sizes=sizes,
            boxes=boxes,
            outlines=[shape for shape, is_kept in zip(shapes, is_listed, strict=False) if is_kept],
            faults=faults,
            files=[file],
            written_as=CORNER_AND_SIZE,
            image_ids={name: image.id for name, image in zip(names, content.images, strict=True)},
            class_ids={class_name(str(category.name)): category.id for category in categories},
            headings=parents - classes_with_boxes,
        )
        return annotations.of(sound_names)


def _boxes_of(
    annotations: Sequence[_Annotation], row_by_id: Mapping[str, int], label_by_id: Mapping[str, int]
) -> np.ndarray:
    """Return a row of ``BOX`` for each annotation. An id that the file does not list becomes -1."""
    boxes = np.empty(len(annotations), BOX)
    boxes["image"] = _looked_up([annotation.image_id for annotation in annotations], row_by_id)
    boxes["label"] = _looked_up([annotation.category_id for annotation in annotations], label_by_id)
    corners = np.fromiter((annotation.bbox for annotation in annotations), ("f8", 4), len(annotations))
    with np.errstate(all="ignore"):  # absurd numbers are refused later, with their image's name
        corners[:, 2:] += corners[:, :2]
        boxes["box"] = corners
        boxes["area"] = [annotation.area or UNKNOWN_AREA for annotation in annotations]
    boxes["crowd"] = [bool(annotation.iscrowd or annotation.ignore) for annotation in annotations]
    return boxes


def _looked_up(ids: Sequence[Id], positions: Mapping[str, int]) -> list[int]:
    position_by_id = {key: positions.get(_id_text(key), -1) for key in set(ids)}  # ids repeat, so spell each once
    return [position_by_id[key] for key in ids]


def _with_unlisted_ids(annotations: Sequence[_Annotation], boxes: np.ndarray) -> list[_BadAnnotation]:
    """Describe each annotation whose image or category the file does not list."""
    bad = []
    for column, field in (("image", "image_id"), ("label", "category_id")):
        for index in np.flatnonzero(boxes[column] < 0).tolist():
            annotation = annotations[index]
            cause = f"an annotation has the {field} {getattr(annotation, field)!s:.100}, which the file does not list"
            bad.append(_BadAnnotation(annotation.image_id, cause))
    return bad


def _decode(
    file: str, with_outlines: bool
) -> tuple[_File[_Annotation], list[outlines.Outline | None], list[_BadAnnotation]]:
    """Return a file's content, each annotation's outline if those are wanted, and the annotations that are left out."""
    text = read_text(Path(file), MAX_BYTES)
    if not with_outlines:
        try:
            return msgspec.json.decode(text, type=_File[_Annotation], strict=False), [], []
        except _UNDECODABLE:
            pass  # decode the annotations one at a time, to find the bad ones
    try:
        content = msgspec.json.decode(text, type=_File[msgspec.Raw], strict=False)
    except _UNDECODABLE as error:
        raise FileError(file, f"is not valid COCO JSON: {error}") from None
    decoder = msgspec.json.Decoder(_OutlinedAnnotation, strict=False)
    annotations: list[_Annotation] = []
    shapes = []
    bad = []
    for number, raw in enumerate(content.annotations, start=1):
        image_id: Id = ""
        try:
            annotation = decoder.decode(raw)
            image_id = annotation.image_id
            polygons = _polygons_of(annotation)
            _fill_in_box(annotation, polygons)
        except (*_UNDECODABLE, ValueError) as error:
            bad.append(_BadAnnotation(image_id, f"annotation {number}: {error}"))
            continue
        annotations.append(annotation)
        if with_outlines:
            shapes.append(_outline_of(annotation, polygons))
    return _File(content.images, content.categories, annotations), shapes, bad


def _polygons_of(annotation: _OutlinedAnnotation) -> list[np.ndarray]:
    """Return the corners of each of the annotation's polygons that has three or more."""
    segmentation = annotation.segmentation
    if not isinstance(segmentation, list) or not segmentation:
        return []
    parts: Sequence[object] = segmentation
    if not isinstance(segmentation[0], list):  # some tools leave out a level
        parts = [segmentation]
    polygons = []
    for part in parts:
        if isinstance(part, list) and len(part) >= 6 and len(part) % 2 == 0:
            polygons.append(np.reshape(part, (-1, 2)))
    if not np.isfinite(np.concatenate([np.empty((0, 2)), *polygons])).all():
        raise ValueError("its polygon has a number that is not finite")
    return polygons


def _fill_in_box(annotation: _OutlinedAnnotation, polygons: list[np.ndarray]) -> None:
    """Give the annotation the box around its polygons, if it has no box of its own."""
    if annotation.bbox is not None and len(annotation.bbox) == 4:
        return
    if not polygons:
        raise ValueError("its bbox should be four numbers")
    left, top, right, bottom = outlines.bounds(np.concatenate(polygons)).tolist()
    annotation.bbox = [left, top, right - left, bottom - top]


def _outline_of(annotation: _OutlinedAnnotation, polygons: list[np.ndarray]) -> outlines.Outline | None:
    if isinstance(annotation.segmentation, _RunLengths):
        return outlines.run_lengths(annotation.segmentation.counts, annotation.segmentation.size)
    return outlines.polygons(polygons) if polygons else None


def _id_text(key: Id) -> str:
    """Spell an id in one way, so that 7, "7" and "007" are the same."""
    if isinstance(key, str) and key.strip().isdecimal():
        return key.strip().lstrip("0") or "0"
    return str(key)


def _positions(ids: Sequence[Id], kind: str, file: str) -> dict[str, int]:
    """Return each id's place in its list, and raise if one repeats. ``kind`` names the list in the message."""
    positions = {}
    for position, key in enumerate(ids):
        text = _id_text(key)
        if text in positions:
            raise FileError(file, f"two {kind} have the id {key}")
        positions[text] = position
    return positions
