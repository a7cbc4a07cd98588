"""The shapes of objects, each as a function that draws it for an image of a given size."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from pycocotools import mask as coco_masks

from shufflenet_runtime.geometry import Size

# Gives height x width booleans, or raises ValueError. None is a closure, which a spawned worker could not be sent.
Outline = Callable[[Size], np.ndarray]
_ELLIPSE_CORNERS = 64


def polygons(parts: Sequence[np.ndarray], relative: bool = False) -> Outline:
    """Each part is corners x 2. They are filled as COCO's own tools do."""
    return partial(_fill, parts, relative)


def _fill(parts: Sequence[np.ndarray], relative: bool, size: Size) -> np.ndarray:
    # The filling takes memory for every pixel along an edge, so a corner must not be absurdly far away.
    corners = [(part * (size if relative else 1)).clip(np.negative(size), np.multiply(size, 2)) for part in parts]
    filled = coco_masks.frPyObjects([part.ravel().tolist() for part in corners], size.height, size.width)
    return coco_masks.decode(coco_masks.merge(filled)).astype(bool)


def run_lengths(counts: Sequence[int] | str, shape: Sequence[int]) -> Outline:
    """COCO's coding of a whole mask, column by column."""
    return partial(_decode, counts, shape)


def _decode(counts: Sequence[int] | str, shape: Sequence[int], size: Size) -> np.ndarray:
    if tuple(shape) != size[::-1]:
        raise ValueError(f"a mask is for an image of {Size(*shape[::-1])}, not {size}")
    if isinstance(counts, str):
        coded = dict(size=list(shape), counts=counts)
        if coco_masks.area(coded) > size.width * size.height:
            raise ValueError("a mask's runs do not fit its image")
        return coco_masks.decode(coded).astype(bool)
    return from_runs(counts, size).T


def from_runs(counts: Sequence[int], shape: Sequence[int]) -> np.ndarray:
    """An array of that shape, given the lengths of its runs of false and true in turn."""
    if min(counts, default=0) < 0 or sum(counts) != shape[0] * shape[1]:
        raise ValueError("a mask's runs do not fit its size")
    return np.repeat(np.arange(len(counts)) % 2 == 1, counts).reshape(*shape)


def patch(pixels: Callable[[], np.ndarray], left: int, top: int) -> Outline:
    """A small mask at a place in the image. Where it has colours, the first counts."""
    return partial(_paste, pixels, left, top)


def _paste(pixels: Callable[[], np.ndarray], left: int, top: int, size: Size) -> np.ndarray:
    rows, columns = np.nonzero(np.atleast_3d(pixels())[..., 0])
    inside = (-left <= columns) & (columns < size.width - left) & (-top <= rows) & (rows < size.height - top)
    whole = np.zeros(size[::-1], bool)
    whole[rows[inside] + top, columns[inside] + left] = True
    return whole


def rectangle(corners: Sequence[float] | np.ndarray) -> np.ndarray:
    """Its four corners, given x1, y1, x2, y2."""
    return np.asarray(corners, float)[[[0, 1], [2, 1], [2, 3], [0, 3]]]


def ellipse(centre: Sequence[float] | np.ndarray, radii: Sequence[float]) -> np.ndarray:
    """The corners of a polygon that follows it."""
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_CORNERS, endpoint=False)
    return np.column_stack([np.cos(angles), np.sin(angles)]) * radii + centre


def bounds(corners: np.ndarray) -> np.ndarray:
    """The x1, y1, x2, y2 of the box around them."""
    return np.concatenate([corners.min(0), corners.max(0)])
