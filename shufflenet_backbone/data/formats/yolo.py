"""YOLO: a text file for each image, and often a data.yaml."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import FileError
from ..folders import MAX_LINE, check_no_gap, class_name, exists, files_under, read_lines, read_start, without_comments
from ..membership import listed_images
from ..problems import Problems, quoted
from ..split_names import choose_split, split_of
from ..tree import name_of, parent_of, spread, stem_of
from . import outlines, yolo_yaml
from .annotations import Annotations, Labels, Shape
from .arrangements import FilePerImage
from .box_checks import CENTRE_AND_SIZE

MAX_LABEL_BYTES = 16 << 20  # for one image
_JUDGED_ROWS, _MOST_KEYPOINTS = 500, 200
_NEARLY_ALL = 0.9
_ROW = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+\d.,e]+){4}")
# A class may be called "#2", or "#" in a list with no other comment, or "#red" if all are named so.
_SURE_COMMENT = re.compile(r"(#+|//)(\s+\S|[^\W\d])")
_COMMENT = re.compile(r"#(?!\d)|//")
_NAME_LISTS = re.compile(r".*\.(names|labels)|_?(classes|class_names|labels|names)\.txt")


class Yolo(FilePerImage):
    """Rows may be polygons, or go on to keypoints, a confidence or a track's number."""

    title, suffixes = "YOLO", (".txt",)

    @cached_property
    def description(self) -> yolo_yaml.Description | None:
        """Its data.yaml's."""
        return yolo_yaml.find(self.tree)

    @cached_property
    def name_lists(self) -> list[str]:
        """The text files that list the classes."""
        named = [file for file in self.tree.files if _NAME_LISTS.fullmatch(name_of(file).lower())]
        return [file for file in named if not self._is_one(file)]

    @cached_property
    def names(self) -> dict[int, str] | None:
        """Of the classes, by number. None if nothing lists them."""
        files = self.name_lists
        described = self.description.names if self.description else {}
        if self.description and self.description.named:
            for file in (file for file in files if file == f"{parent_of(self.description.file)}/classes.txt"):
                listed = [name for _, name in _named_lines(file)]
                if listed != [*described.values()] and sorted(listed) == sorted(described.values()):
                    raise FileError(
                        self.description.file,
                        f"has the classes in another order than {file}; mend one, or add --ignore classes.txt",
                    )
            return described
        lists = {file: _read_names(file) for file in files}
        longest = max(lists, key=lambda file: len(lists[file]), default="")
        for file, listed in lists.items():
            if listed != lists[longest][: len(listed)]:  # labelImg leaves a copy in each folder, as far as it had got
                raise self.tree.two_readings(longest, file, "list the classes")
        return dict(enumerate(lists[longest])) if lists else described or None

    def find_files(self) -> list[str]:
        return super().find_files() or (
            [self.description.file] if self.description and self.description.entries else []
        )

    def is_standard(self) -> bool:
        return self.description is not None

    def has_outlines(self) -> bool:
        with suppress(FileError):
            rows = [shape.box for file in spread(self.files, _JUDGED_ROWS) for shape in self.parse(file).shapes]
            return not self._are_boxes(rows)
        return True  # reading will say what is wrong

    def recognises(self, file: str) -> bool:
        return any(map(_ROW.match, read_start(Path(file)).splitlines()[:5]))

    def read(self, split: str, problems: Problems) -> Annotations:
        found = self._read_split(split, problems)
        is_named_by_lists = not (self.description and self.description.named)
        if split == "train" and is_named_by_lists and 0 not in found.boxes["label"]:
            # No label has the number 0, so a blank first line may be what stands for it.
            for file in self.name_lists:
                first_lines = [number for number, _ in _named_lines(file)[:1]]
                check_no_gap(Path(file), [0, *first_lines])
        return found

    def _read_split(self, split: str, problems: Problems) -> Annotations:
        if self.description is None or not (sources := self._sources(self.description, split, problems)).get("train"):
            return super().read(split, problems)
        chosen, unsplit = choose_split(sources.items(), split)
        if not chosen:
            raise self._absent(split)
        images: list[str] = []
        for source in chosen[0]:
            images += files_under(source) if source.is_dir() else self._listed(source, problems)
        images = [image for image in images if not any(map(self.tree.ignores, (image, parent_of(image))))]
        file_of = {image: file for image in images if (file := _label_file(image))}
        if len(file_of) < len(images) or all(map(Path.is_dir, chosen[0])):
            file_of = self._matched_by_name(images, file_of, all(map(Path.is_dir, chosen[0])), problems)
        if images and not file_of:
            raise FileError(chosen[0][0], f"has {len(images):,} {split} images, but no label file has the name of any")
        return replace(self.read_images(images, file_of, problems), unsplit=unsplit)

    def _sources(
        self, description: yolo_yaml.Description, split: str, problems: Problems
    ) -> dict[str | None, list[Path]]:
        """The folders and lists of each split that is here."""
        sources: dict[str | None, list[Path]] = {}
        for key, entries in description.entries.items():
            if found := yolo_yaml.locate(entries, description, self.tree):
                sources.setdefault(split_of(key), found)
                continue
            named = {parent_of(image) for image in self.tree.images if self.tree.splits.of_file(image) == split_of(key)}
            if named and split_of(key) != "train":
                sources[split_of(key)] = [Path(folder) for folder in self.tree.nearest(sorted(named))]
            elif split == "train" and split_of(key) == "val":
                problems.note(description.file, f"names {quoted(entries[0])} for validation, which is not here")
        return sources

    def _listed(self, listing: Path, problems: Problems) -> list[str]:
        paths = [yolo_yaml.resolve(line, listing.parent, self.tree.root) for _, line in read_lines(listing)]
        return (
            list(map(Path.as_posix, paths))
            if all(map(exists, paths))
            else listed_images(self.finder, [str(listing)], problems)
        )

    def _matched_by_name(
        self, images: Sequence[str], file_of: dict[str, str], whole: bool, problems: Problems
    ) -> dict[str, str]:
        """Add the files that are not where Ultralytics would look. Of ``whole`` folders, report those left over."""
        used, wanted, folders = set(file_of.values()), set(images), set(map(parent_of, file_of.values()))
        for file in self.files:
            if file in used or (folders and parent_of(file) not in folders):
                continue
            if (image := self.finder.for_label(file)) in wanted:
                file_of.setdefault(str(image), file)
            elif image is None and whole and folders and self._is_one(file):
                problems.refuse(file, "has labels, but its image is missing")
        return file_of

    def parse(self, file: str) -> Labels:
        """Each shape's ``box`` is still the numbers of its row."""
        labels = Labels((0, 0), [], [])
        for number, line in read_lines(Path(file), MAX_LINE, MAX_LABEL_BYTES):
            try:
                labels.shapes.append(self._row(line))
            except ValueError as error:
                labels.faults.append(f"line {number} {error}")
        return labels

    def _row(self, line: str) -> Shape:
        fields = line.replace(", ", " ").split()
        try:
            class_number, *values = map(
                float, line.split(",") if len(fields) == 1 else (each.replace(",", ".") for each in fields)
            )
        except ValueError:
            values = []
        if (
            len(values) < 4
            or (len(values) > 5 and len(values) % 2 and len(values) % 3 != 1)
            or not np.isfinite(values).all()
        ):
            raise ValueError(f"should be 'class x y width height' or a polygon, not {quoted(line)}")
        if not (class_number in self.names if self.names else 0 <= class_number < 1e6 and class_number % 1 == 0):
            raise ValueError(f"has class {class_number:g}, which the list of classes lacks")
        tracked = len(values) in (5, 6) and values[-1] % 1 == 0
        if max(map(abs, values[: -1 if tracked else None])) > 2:
            raise ValueError("is in pixels; YOLO boxes are fractions of the image")
        values = values[:4] if len(values) == 5 else values
        return Shape(self.names[int(class_number)] if self.names else str(int(class_number)), np.array(values))

    def gathered(self, labelled: list[tuple[str, str, Labels]]) -> Annotations:
        are_boxes = self._are_boxes([shape.box for _, _, labels in labelled for shape in labels.shapes])
        for _, _, labels in labelled:
            labels.shapes[:] = [_shape(shape, are_boxes) for shape in labels.shapes]
        found = {shape.name for _, _, labels in labelled for shape in labels.shapes}
        classes = list(self.names.values()) if self.names else sorted(found, key=int)
        source = self.description.file if self.description else self.tree.root
        return replace(Annotations.gather(source, labelled, classes), written_as=CENTRE_AND_SIZE, relative=True)

    def _are_boxes(self, rows: Sequence[Sequence[float] | np.ndarray]) -> bool:
        longer = [np.asarray(row) for row in rows if len(row) > 4]
        if all(len(row) == 6 and row[5] % 1 == 0 for row in longer) and any(row[5] > 1 for row in longer):
            return True  # a confidence, and a track's number
        source = self.description.file if self.description else self.tree.root.as_posix()
        return _has_keypoints(longer, self.description.task if self.description else "", source)


def _named_lines(file: str) -> list[tuple[int, str]]:
    lines = read_lines(Path(file), limit=yolo_yaml.MAX_BYTES)
    has_comments = 0 < sum(bool(_SURE_COMMENT.match(line)) for _, line in lines) < len(lines)
    if has_comments:
        return without_comments(lines, _COMMENT)
    return [(number, class_name(line)) for number, line in lines]


def _read_names(file: str) -> list[str]:
    lines = _named_lines(file)
    check_no_gap(Path(file), [number for number, _ in lines])
    return [name for _, name in lines]


def _label_file(image: str) -> str | None:
    """Where Ultralytics looks, or else beside the image."""
    beside = f"{parent_of(image)}/{stem_of(image)}.txt"
    apart = re.sub(r"^(.*/)?images/", r"\1labels/", beside, flags=re.IGNORECASE)
    return next(filter(os.path.lexists, (apart, beside)), None)


def _shape(row: Shape, is_box: bool) -> Shape:
    values = np.asarray(row.box)
    if is_box or len(values) == 4:
        centre, size = values[:4].reshape(2, 2)
        return Shape(row.name, np.concatenate([centre - size / 2, centre + size / 2]))
    corners = values.reshape(-1, 2)
    return Shape(row.name, outlines.bounds(corners), outlines.polygons([corners], relative=True))


def _has_keypoints(rows: Sequence[np.ndarray], task: str, file: str) -> bool:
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
