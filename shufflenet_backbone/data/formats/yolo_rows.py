"""A row of a YOLO label file is a class's number, and then one of these, in fractions of the image.

    x y width height                        a box, by its centre
    x y width height confidence [track]     a box that a model predicted
    x y width height x1 y1 [v1] x2 ...      a box with keypoints, and perhaps whether each is visible
    x1 y1 x2 y2 x3 y3 ...                   a polygon

One row cannot show which it is, so all the rows of a split are judged together.
"""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ...errors import FileError
from ..problems import quoted
from . import outlines
from .annotations import Shape
from .yolo_yaml import Description

ROW_START = re.compile(r"\s*\d+(\.0*)?([ \t,]+[-+\d.,e]+){4}")
_LARGEST_FRACTION = 2  # it allows for objects past the edge, and for a keypoint's visibility
_SAMPLED_ROWS = 500
_MOST_KEYPOINTS = 200
_NEARLY_ALL = 0.9


def numbers_in(line: str) -> tuple[float, list[float]]:
    """Return the class's number and the other numbers of a ``line``, or raise a ``ValueError`` if it is no row."""
    fields = line.replace(", ", " ").split()
    # Commas part the numbers of a line that has no spaces. Otherwise they are decimal commas.
    fields = line.split(",") if len(fields) == 1 else [field.replace(",", ".") for field in fields]
    try:
        numbers = [float(field) for field in fields]
    except ValueError:
        numbers = []
    values = numbers[1:]
    if not _is_a_row_length(len(values)) or not np.isfinite(values).all():
        raise ValueError(f"should be 'class x y width height' or a polygon, not {quoted(line)}")
    return numbers[0], values


def _is_a_row_length(count: int) -> bool:
    if count < 4:
        return False
    is_box_and_triples = (count - 4) % 3 == 0
    return count == 5 or count % 2 == 0 or is_box_and_triples


def fractions_among(values: list[float]) -> np.ndarray:
    """Return a row's ``values`` without a lone number after a box, or raise a ``ValueError`` if they are pixels."""
    may_end_in_a_track = len(values) in (5, 6) and values[-1].is_integer()
    fractions = values[:-1] if may_end_in_a_track else values
    if max(map(abs, fractions)) > _LARGEST_FRACTION:
        raise ValueError("is in pixels; YOLO boxes are fractions of the image")
    return np.array(values[:4] if len(values) == 5 else values)


def shape_of(row: Shape, starts_with_a_box: bool) -> Shape:
    """Return the object that a row describes.

    Args:
        row: A shape whose ``box`` is all the numbers of the row.
        starts_with_a_box: What ``start_with_boxes`` says of the data. A row of four numbers is a box in any case.
    """
    values = np.asarray(row.box)
    if starts_with_a_box or len(values) == 4:
        centre, size = values[:4].reshape(2, 2)
        return Shape(row.name, np.concatenate([centre - size / 2, centre + size / 2]))
    corners = values.reshape(-1, 2)
    return Shape(row.name, outlines.bounds(corners), outlines.polygons([corners], relative=True))


def start_with_boxes(rows: Sequence[np.ndarray], description: Description | None, root: Path) -> bool:
    """Return whether rows of over four numbers are boxes with more after them, and not polygons. Raise if unclear.

    Args:
        rows: The numbers of each such row, after its class.
        description: What the data.yaml says, if there is one. Its ``task`` settles the question.
        root: The data set's folder, which the error names if there is no data.yaml.
    """
    task = description.task if description else ""
    if not rows or task == "pose" or _end_in_tracks(rows):
        return True
    source = description.file if description else root
    lengths = {len(row) for row in rows}
    # Every object has the same number of keypoints, where polygons seldom have the same number of corners.
    if len(lengths) == 1 and task not in ("segment", "obb") and len(rows[0]) <= 3 * _MOST_KEYPOINTS:
        sample = np.array(rows[:: len(rows) // _SAMPLED_ROWS + 1])
        if _have_visibility_flags(sample):
            return True
        if _could_be_points_in_boxes(sample):
            question = "its labels could be polygons or keypoints; add `task: segment` or `task: pose`"
            if description is None:
                question += " in a data.yaml, with the classes' `names`"
            raise FileError(source, question)
    if any(length % 2 for length in lengths):
        raise FileError(
            source, "some labels have too many numbers for a box, and an odd count; keypoints need `task: pose`"
        )
    return False


def _end_in_tracks(rows: Sequence[np.ndarray]) -> bool:
    """Return whether each row is a box, a confidence and a track's number, which no triangle's last corner could be."""
    if not all(len(row) == 6 and row[5] % 1 == 0 for row in rows):
        return False
    return any(row[5] > 1 for row in rows)


def _have_visibility_flags(rows: np.ndarray) -> bool:
    """Return whether the numbers after each box are triples that end in 0, 1 or 2, as COCO marks keypoints."""
    extras = rows[:, 4:]
    if extras.shape[1] % 3:
        return False
    flags = extras[:, 2::3]
    return bool(np.isin(flags, (0, 1, 2)).all() and flags.any())


def _could_be_points_in_boxes(rows: np.ndarray) -> bool:
    """Return whether nearly all the rows also read as a box in the image, with points in that box.

    Only about a quarter of polygons do so by chance.
    """
    if rows.shape[1] % 2:
        return False
    centres = rows[:, None, 0:2]
    sizes = rows[:, None, 2:4]
    points = rows[:, 4:].reshape(len(rows), -1, 2)
    # Both limits would be 0.5 if labels were never a little over the edge.
    is_in_box = (np.abs(points - centres) <= 0.6 * sizes).all(axis=2)
    box_is_in_image = (np.abs(centres - 0.5) + sizes / 2 <= 0.52).all(axis=(1, 2))
    is_hidden = (points == 0).all(axis=2)
    fits = box_is_in_image & (is_in_box | is_hidden).all(axis=1)
    return bool(fits.mean() >= _NEARLY_ALL)
