"""An outline is an object's shape, kept as a function that draws its mask for an image of a given size."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from pycocotools import mask as coco_masks

from shufflenet_runtime.geometry import Size

# An outline returns height x width booleans, or raises ValueError.
# Outlines are never closures, since those could not be sent to a spawned worker.
Outline = Callable[[Size], np.ndarray]
_ELLIPSE_CORNERS = 64


def polygons(parts: Sequence[np.ndarray], relative: bool = False) -> Outline:
    """Return the outline of some polygons, which are filled as COCO's own tools do.

    Args:
        parts: Each polygon's corners, as rows of x and y.
        relative: The corners are fractions of the image, and not pixels.
    """
    return partial(_fill, parts, relative)


def _fill(parts: Sequence[np.ndarray], relative: bool, size: Size) -> np.ndarray:
    flat_parts = []
    for part in parts:
        corners = part * size if relative else part
        # The filling takes memory for every pixel along an edge, so a corner must not be absurdly far away.
        corners = corners.clip(np.negative(size), np.multiply(size, 2))
        flat_parts.append(corners.ravel().tolist())
    filled = coco_masks.frPyObjects(flat_parts, size.height, size.width)
    return coco_masks.decode(coco_masks.merge(filled)).astype(bool)


def run_lengths(counts: Sequence[int] | str, shape: Sequence[int]) -> Outline:
    """Return the outline of a whole mask in COCO's run-length coding.

    Args:
        counts: The lengths of its runs, column by column, as numbers or as COCO's compressed text.
        shape: The height and width of the mask.
    """
    return partial(_decode, counts, shape)


def _decode(counts: Sequence[int] | str, shape: Sequence[int], size: Size) -> np.ndarray:
    height, width = shape
    if Size(width, height) != size:
        raise ValueError(f"a mask is for an image of {Size(width, height)}, not {size}")
    if not isinstance(counts, str):
        return from_runs(counts, (width, height)).T
    coded = dict(size=[height, width], counts=counts)
    if coco_masks.area(coded) > width * height:
        raise ValueError("a mask's runs do not fit its image")
    return coco_masks.decode(coded).astype(bool)


def from_runs(counts: Sequence[int], shape: tuple[int, int]) -> np.ndarray:
    """Return an array of booleans from the lengths of its runs.

    Args:
        counts: The lengths of the runs of false and of true in turn, row by row.
        shape: The numbers of rows and columns.
    """
    rows, columns = shape
    if min(counts, default=0) < 0 or sum(counts) != rows * columns:
        raise ValueError("a mask's runs do not fit its size")
    value_of_each_run = np.arange(len(counts)) % 2 == 1
    return np.repeat(value_of_each_run, counts).reshape(rows, columns)


def patch(draw: Callable[[], np.ndarray], left: int, top: int) -> Outline:
    """Return the outline of a small mask at a place in the image.

    Args:
        draw: Returns the small mask. If that has several channels, the first counts.
        left: The column at which it starts.
        top: The row at which it starts.
    """
    return partial(_paste, draw, left, top)


def _paste(draw: Callable[[], np.ndarray], left: int, top: int, size: Size) -> np.ndarray:
    rows, columns = np.nonzero(np.atleast_3d(draw())[..., 0])
    rows = rows + top
    columns = columns + left
    inside = (columns >= 0) & (columns < size.width) & (rows >= 0) & (rows < size.height)
    mask = np.zeros((size.height, size.width), bool)
    mask[rows[inside], columns[inside]] = True
    return mask


def rectangle(box: Sequence[float] | np.ndarray) -> np.ndarray:
    """Return the four corners of a ``box`` that is given as x1, y1, x2, y2."""
    left, top, right, bottom = box
    return np.array([[left, top], [right, top], [right, bottom], [left, bottom]], float)


def ellipse(centre: Sequence[float] | np.ndarray, radii: Sequence[float]) -> np.ndarray:
    """Return the corners of a polygon that follows the ellipse with this ``centre`` and these ``radii`` in x and y."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre


def bounds(corners: np.ndarray) -> np.ndarray:
    """Return the x1, y1, x2, y2 of the box around the ``corners``."""
    return np.concatenate([corners.min(axis=0), corners.max(axis=0)])
