"""YOLO: a data.yaml, and a text file for each image."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...data.folders import LenientPaths, choose_split, files_in, files_under, read_lines, read_text, split_of
from ...data.problems import Problems
from ...errors import FileError
from .annotations import BOX, UNKNOWN_AREA, Annotations


def read(root: Path, split: str, problems: Problems) -> Annotations | None:
    files = [file for file in files_in(root, ".yaml", ".yml") if "names" in read_text(file)]
    if not files:
        return None
    file = next((file for file in files if file.stem == "data"), files[0])
    try:  # BaseLoader keeps every value as text; others read a class called "no" as False
        content = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise FileError(file, f"is not valid YAML: {' '.join(str(error).split())}") from None
    names = _class_names(content, file)
    keys = [key for key, value in content.items() if split_of(key) and value not in ("", "null", "~")]
    key, unsplit = choose_split([(split_of(key), Path(key)) for key in keys], split)
    if key is None:
        raise FileError(file, f"names no {split} images")

    entries, paths = np.atleast_1d(content[str(key)]).tolist(), LenientPaths()
    sources = [_resolve(entry, root / content.get("path", ""), root) for entry in entries]
    images: list[str] = []
    for source in sources:
        if source.is_dir():
            images += files_under(source)
        else:
            images += [str(_resolve(line, source.parent, root)) for _, line in read_lines(source)]
    label_files = [paths.find(_label_file(image)) for image in images]
    rows, unlabelled = [], []
    for index, label_file in enumerate(label_files):
        if not label_file.is_file():
            unlabelled.append(images[index])
            continue
        with problems.collected():
            boxes = _parse(label_file, list(names), keypoints="kpt_shape" in content)
            rows += [(index, *each, UNKNOWN_AREA, False) for each in boxes]
    if images and len(unlabelled) == len(images):
        raise FileError(label_files[0].parent, f"has no label file for any {split} image")
    for image in unlabelled:
        problems.note(image, "has no label file, so it teaches background")
    if all(source.is_dir() for source in sources):
        _report_orphans(label_files, problems)
    sizes = [(0, 0)] * len(images)
    return Annotations(file, list(names.values()), images, sizes, np.array(rows, BOX), unsplit, relative=True)


def _class_names(content: Any, file: Path) -> dict[int, str]:
    names = content.get("names") if isinstance(content, dict) else None
    if isinstance(names, dict) and all(key.isdecimal() for key in names):
        return dict(sorted((int(key), str(name)) for key, name in names.items()))
    if isinstance(names, list):
        return dict(enumerate(map(str, names)))
    raise FileError(file, "`names` should be a list of class names, or a map from numbers to them")


def _resolve(entry: str, *bases: Path) -> Path:
    """Exports name folders as they were on another machine, so try ever shorter tails of the path."""
    parts = Path(entry.replace("\\", "/")).parts
    # A path that climbs out of the data set is tried last: a neighbouring set may well have that folder.
    starts = sorted(range(len(parts)), key=lambda start: parts[start] in ("..", "/"))
    starts = [start for start in starts if split_of("/".join(parts[start:])) or not split_of("/".join(parts[-2:]))]
    tries = [base.joinpath(*parts[start:]) for start in starts for base in bases[::-1]] or [bases[0]]
    return next((path for path in tries if path.exists()), bases[-1].joinpath(*parts))


def _label_file(image: str) -> Path:
    beside = Path(image).with_suffix(".txt")
    apart = Path(re.sub(r"(.*(?:^|/))images/", r"\1labels/", beside.as_posix(), flags=re.IGNORECASE))
    return beside if beside.is_file() and not apart.is_file() else apart


def _report_orphans(label_files: list[Path], problems: Problems) -> None:
    used = set(label_files)
    for folder in sorted({file.parent for file in used if file.parent.is_dir()}):
        for file in files_in(folder, ".txt"):
            if file not in used and re.match(r"\s*\d+\s+[\d.]+\s", read_text(file)):
                problems.error(file, "has labels, but its image is missing")


def _parse(file: Path, class_ids: list[int], keypoints: bool) -> Iterator[tuple[int, np.ndarray]]:
    for number, line in read_lines(file):
        try:
            class_id, *values = map(float, line.split())
        except ValueError:
            values = []
        values = values[:4] if keypoints else values
        if len(values) == 4:
            centre, size = np.reshape(values, (2, 2))
            box = np.concatenate([centre - size / 2, centre + size / 2])
        elif len(values) >= 6 and len(values) % 2 == 0:
            outline = np.reshape(values, (-1, 2))
            box = np.concatenate([outline.min(0), outline.max(0)])
        else:
            raise FileError(file, f"line {number} should be 'class x y width height' or a polygon, not {line!r}")
        if class_id not in class_ids:
            raise FileError(file, f"line {number} has class {class_id:g}, which `names` does not list")
        if max(values) > 2:
            raise FileError(file, f"line {number} is in pixels; YOLO boxes are fractions of the image")
        yield class_ids.index(int(class_id)), box
