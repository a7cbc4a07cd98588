"""YOLO: a data.yaml, and a text file for each image."""

import re
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...data.folders import (
    MAX_LINE,
    LenientPaths,
    NoSuchSplit,
    choose_split,
    class_name,
    exists,
    files_in,
    files_under,
    read_lines,
    read_text,
    split_of,
)
from ...data.problems import Problems, quoted
from ...errors import FileError
from ..box_checks import CENTRE_AND_SIZE
from . import yolo_yaml
from .annotations import BOX, UNKNOWN_AREA, Annotations

MAX_LABEL_BYTES = 16 << 20  # for one image
_JUDGED_ROWS, _MOST_KEYPOINTS = 500, 200
_NEARLY_ALL = 0.9


def read(root: Path, split: str, problems: Problems) -> Annotations | None:
    """Read the split that the YAML file in ``root`` names, or return None if there is no such file."""
    if (file := yolo_yaml.find(root)) is None:
        return None
    description = yolo_yaml.read(file)
    if (listing := root / "classes.txt").is_file():
        listed_names, names = [class_name(line) for _, line in read_lines(listing)], list(description.names.values())
        if listed_names != names and sorted(listed_names) == sorted(names):
            raise FileError(file, f"has the classes in another order than {listing}; mend one, or move it away")
    key, unsplit = choose_split([(split_of(key), Path(key)) for key in description.entries], split)
    if key is None:
        raise NoSuchSplit(file, f"names no {split} images")
    sources = _sources(description.entries[str(key)], root / description.base, file)
    listed: list[str] = []
    for source in sources:
        if exists(source) and source.is_dir():
            listed += files_under(source)
        else:
            listed += [str(yolo_yaml.resolve(line, source.parent, root)) for _, line in read_lines(source)]

    paths, label_of = LenientPaths(), {number: label for label, number in enumerate(description.names)}
    label_files = [paths.find(_label_file(image)) for image in listed]
    if listed and not any(map(exists, label_files)):
        raise FileError(label_files[0].parent, f"has no label file for any {split} image")
    images: list[str] = []
    rows = []
    for image, label_file in zip(listed, label_files, strict=True):
        with problems.refusing():
            if exists(label_file):
                rows += [(len(images), label_of[number], values) for number, values in _parse(label_file, label_of)]
            else:
                problems.note(image, "has no label file, so it teaches background")
            images.append(image)
    if all(source.is_dir() for source in sources):
        _report_orphans(label_files, problems)

    keypoints = _has_keypoints([values for *_, values in rows if len(values) > 4], description.task, file)
    boxes = np.array([(image, label, _box(values, keypoints), UNKNOWN_AREA, 0) for image, label, values in rows], BOX)
    classes, sizes = list(description.names.values()), [(0, 0)] * len(images)
    return Annotations(file, classes, images, sizes, boxes, CENTRE_AND_SIZE, unsplit, relative=True)


def _sources(entries: list[str], base: Path, file: Path) -> list[Path]:
    """The folder or list that each entry names."""
    sources: dict[Path, str] = {}
    for entry in entries:
        source = yolo_yaml.resolve(entry, base, file.parent)
        if source in sources and not all(exists(base / each) for each in (entry, sources[source])):
            raise FileError(file, f"{quoted(sources[source])} and {quoted(entry)} do not both exist")
        sources[source] = entry
    return list(sources)


def _label_file(image: str) -> Path:
    beside = Path(image).parent / f"{Path(image).stem}.txt"
    apart = Path(re.sub(r"^(.*/)?images/", r"\1labels/", beside.as_posix(), flags=re.IGNORECASE))
    return beside if exists(beside) and not exists(apart) else apart


def _report_orphans(label_files: list[Path], problems: Problems) -> None:
    used = set(label_files)
    for folder in sorted(filter(exists, {file.parent for file in used})):
        for file in files_in(folder, ".txt"):
            with problems.refusing():
                if file not in used and re.match(r"\s*\d+\s+[\d.]+\s", read_text(file)):
                    raise FileError(file, "has labels, but its image is missing")


def _parse(file: Path, class_numbers: Collection[int]) -> Iterator[tuple[int, np.ndarray]]:
    for number, line in read_lines(file, MAX_LINE, MAX_LABEL_BYTES):
        try:
            class_number, *values = map(float, line.split())
        except ValueError:
            values = []
        pairs, triples = len(values) % 2 == 0, len(values) % 3 == 1
        if len(values) < 4 or not (pairs or triples) or not np.isfinite(values).all():
            raise FileError(file, f"line {number} should be 'class x y width height' or a polygon, not {quoted(line)}")
        if class_number not in class_numbers:
            raise FileError(file, f"line {number} has class {class_number:g}, which `names` does not list")
        if max(map(abs, values)) > 2:
            raise FileError(file, f"line {number} is in pixels; YOLO boxes are fractions of the image")
        yield int(class_number), np.array(values)


def _box(values: np.ndarray, keypoints: bool) -> np.ndarray:
    if keypoints or len(values) == 4:
        centre, size = values[:4].reshape(2, 2)
        return np.concatenate([centre - size / 2, centre + size / 2])
    outline = values.reshape(-1, 2)
    return np.concatenate([outline.min(0), outline.max(0)])


def _has_keypoints(rows: Sequence[np.ndarray], task: str, file: Path) -> bool:
    """Whether rows of more than four numbers are boxes with keypoints, as opposed to polygons."""
    lengths = set(map(len, rows))
    if task == "pose" or not rows:
        return True
    if len(lengths) == 1 and task not in ("segment", "obb") and len(rows[0]) <= 3 * _MOST_KEYPOINTS:
        judged = np.array(rows[:: len(rows) // _JUDGED_ROWS + 1])
        extras = judged[:, 4:]
        if extras.shape[1] % 3 == 0 and np.isin(extras[:, 2::3], (0, 1, 2)).all() and extras[:, 2::3].any():
            return True  # each point has its visibility
        if extras.shape[1] % 2 == 0 and _points_lie_in_boxes(judged).mean() >= _NEARLY_ALL:
            outlines = judged.reshape(len(judged), -1, 2)
            if np.mean([_is_simple(outline) for outline in outlines]) < _NEARLY_ALL:
                return True
            if not all(map(_is_convex, outlines)):
                raise FileError(file, "its labels could be polygons or keypoints; add `task: segment` or `task: pose`")
    if any(length % 2 for length in lengths):
        raise FileError(
            file, "some labels have too many numbers for a box, and an odd count; keypoints need `task: pose`"
        )
    return False


def _points_lie_in_boxes(rows: np.ndarray) -> np.ndarray:
    centres, sizes, points = rows[:, None, :2], rows[:, None, 2:4], rows[:, 4:].reshape(len(rows), -1, 2)
    inside = (np.abs(points - centres) <= 0.6 * sizes).all(2) | (points == 0).all(2)  # zeros mark a hidden point
    return inside.all(1) & (np.abs(centres - 0.5) + sizes / 2 <= 0.52).all((1, 2))


def _sides(outline: np.ndarray) -> np.ndarray:
    """Edges x corners: the side of each edge on which each corner lies, or 0 on its line."""
    edges, offsets = (np.roll(outline, -1, 0) - outline)[:, None], outline - outline[:, None]
    return np.sign((edges[..., 0] * offsets[..., 1] - edges[..., 1] * offsets[..., 0]).round(9))


def _is_simple(outline: np.ndarray) -> bool:
    """Whether it has an inside, and never crosses itself."""
    sides = _sides(outline)
    straddles = sides * np.roll(sides, -1, 1) < 0
    return bool(sides.any() and not (straddles & straddles.T).any())


def _is_convex(outline: np.ndarray) -> bool:
    return bool(np.ptp(_sides(outline)) <= 1)
