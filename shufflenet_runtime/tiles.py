"""Running a model on a large image a window at a time. Only one window's maps exist at once."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import product

import numpy as np

from .errors import InputError
from .geometry import Size
from .resizing import FixedSize, Resizing
from .results import Boxes, Mask, Result

OVERLAP = 0.25  # the least that neighbours share, of a window's side
SMALLEST_WINDOW = 32
USUAL_WINDOW = Size(640, 640)  # for a model that takes any size; otherwise it is the input's
SAME_OBJECT = 0.5  # the IoU of two boxes, within the part of the image that both their windows show
_MOSTLY = 0.5
_AT_THE_EDGE = 0.01  # of a window's side
_OUTWARDS = np.array([-1, -1, 1, 1])  # for x1, y1, x2, y2


@dataclass(frozen=True)
class Tiling:
    """Overlapping windows, each of which is fitted to the model's input as a whole image would be."""

    window: Size  # in the image's own pixels
    with_whole: bool  # also look with windows that span the image, for objects too large for the overlaps

    def windows(self, size: Size) -> list[tuple[int, int, int, int]]:
        """The x1, y1, x2, y2 of each, row by row."""
        across, down = map(_spans, size, self.window)
        return [(left, top, right, bottom) for (top, bottom), (left, right) in product(down, across)]

    def one_of(self, image: np.ndarray, number: int) -> np.ndarray:
        """Some window's pixels, for calibrating or checking."""
        windows = self.windows(Size.of_shape(image.shape))
        left, top, right, bottom = windows[number % len(windows)]
        return image[top:bottom, left:right]

    def __call__(self, image: np.ndarray, predict: Callable[[np.ndarray], Result]) -> Result:
        """Join what ``predict`` gives for each window."""
        size = Size.of_shape(image.shape)
        if len(windows := self.windows(size)) == 1:
            return predict(image)
        joined: _JoinedBoxes | _JoinedMask | None = None
        for left, top, right, bottom in windows:
            result = predict(image[top:bottom, left:right])
            if not isinstance(result, Boxes | Mask):
                raise InputError("only boxes and masks can be predicted in tiles")
            joined = joined or (_JoinedBoxes if isinstance(result, Boxes) else _JoinedMask)(size, self.window)
            joined.add(result, np.array([left, top, right, bottom]))
        # The largest windows that keep their shape. Squashing a whole strip would give false boxes.
        zoom = min(side / window for side, window in zip(size, self.window, strict=True))
        if self.with_whole and isinstance(joined, _JoinedBoxes) and zoom > 1 + OVERLAP:
            joined.add_large(Tiling(Size(*(round(side * zoom) for side in self.window)), False)(image, predict))
        assert joined is not None
        return joined.result()


def _spans(side: int, window: int) -> list[tuple[int, int]]:
    count = -(-max(side - window, 0) // int(window * (1 - OVERLAP))) + 1
    return [
        (start, min(start + window, side))
        for start in np.linspace(0, max(side - window, 0), count).astype(int).tolist()
    ]


class _JoinedMask:
    """Each seam runs down the middle of an overlap, where both windows see well past it."""

    def __init__(self, size: Size, window: Size) -> None:
        self._labels, self._spans = np.empty(size[::-1], np.uint8), list(map(_spans, size, window))

    def add(self, found: Result, window: np.ndarray) -> None:
        assert isinstance(found, Mask)
        # Later windows write over the far halves of the overlaps, so only the near halves are skipped.
        left, top = (
            (max((end for begin, end in spans if begin < start), default=start) + start) // 2
            for spans, start in zip(self._spans, window[:2], strict=True)
        )
        self._labels[top : window[3], left : window[2]] = found.labels[top - window[1] :, left - window[0] :]

    def result(self) -> Mask:
        return Mask(self._labels)


class _JoinedBoxes:
    """An object that two windows show is one box, and each of its edges comes from a window that did not cut it."""

    _ROW = np.dtype([("box", "f8", 4), ("cut", "?", 4), ("seen", "f8", 4), ("score", "f4"), ("label", int)])

    def __init__(self, size: Size, window: Size) -> None:
        self._image, self._window = np.array([0, 0, *size]), np.array(window)
        self._rows = np.empty(0, self._ROW)

    def add(self, found: Result, window: np.ndarray) -> None:
        assert isinstance(found, Boxes)
        new = np.empty(len(found.scores), self._ROW)
        new["box"], new["score"], new["label"], new["seen"] = (
            found.boxes + np.tile(window[:2], 2),
            found.scores,
            found.labels,
            window,
        )
        new["cut"] = (np.abs(new["box"] - window) <= _AT_THE_EDGE * np.tile(self._window, 2)) & (window != self._image)
        near = np.flatnonzero(_areas(_within(self._rows["box"], window)) > 0)
        unmatched = np.ones(len(new), bool)
        for old, own in self._pairs(self._rows[near], new, window):
            self._merge(self._rows[near[old]], new[own])
            unmatched[own] = False
        self._rows = np.concatenate([self._rows, new[unmatched]])

    def add_large(self, found: Result) -> None:
        """What larger windows show. They are too coarse to be trusted on anything that a small one holds whole."""
        assert isinstance(found, Boxes)
        self.add(found.take((found.boxes[:, 2:] - found.boxes[:, :2] > OVERLAP * self._window).any(1)), self._image)

    def result(self) -> Boxes:
        # A neighbour showed all of anything so small, and found nothing.
        boxes, cut = self._rows["box"], self._rows["cut"]
        slivers = ((cut[:, :2] | cut[:, 2:]) & (boxes[:, 2:] - boxes[:, :2] < OVERLAP * self._window / 2)).any(1)
        # No neighbour went on with these either, and they lie in something larger: they are parts of that.
        whole = boxes[~cut.any(1)]
        for row in np.flatnonzero(cut.any(1) & ~slivers):
            inside = _areas(_within(whole, boxes[row])) > _MOSTLY * _areas(boxes[row])
            slivers[row] = (inside & (_areas(whole) > _areas(boxes[row]))).any()
        rows = self._rows[~slivers][np.argsort(-self._rows["score"][~slivers], kind="stable")]
        return Boxes(rows["box"].astype(np.float32), rows["score"].copy(), rows["label"].copy())

    @staticmethod
    def _pairs(old: np.ndarray, new: np.ndarray, window: np.ndarray) -> Iterable[tuple[int, int]]:
        """Each at most once, the surest first."""
        shared = _within(old["seen"], window)[:, None]
        first, second = _within(old["box"][:, None], shared), _within(new["box"][None], shared)
        common = _areas(_within(first, second))
        overlap = common / (_areas(first) + _areas(second) - common).clip(1e-9)
        candidates = np.argwhere((overlap > SAME_OBJECT) & (old["label"][:, None] == new["label"]))
        merit = overlap[tuple(candidates.T)] * (old["score"][candidates[:, 0]] + new["score"][candidates[:, 1]])
        pairs: dict[int, int] = {}
        for earlier, own in candidates[np.argsort(-merit, kind="stable")].tolist():
            if earlier not in pairs and own not in pairs.values():
                pairs[earlier] = own
        return pairs.items()

    @staticmethod
    def _merge(kept: np.void, other: np.void) -> None:
        weights = np.array([row["score"] * ~row["cut"] for row in (kept, other)])
        outer = _around(kept["box"], other["box"])
        mean = (weights * [kept["box"], other["box"]]).sum(0) / weights.sum(0).clip(1e-12)
        kept["box"], kept["cut"] = np.where(weights.any(0), mean, outer), kept["cut"] & other["cut"]
        kept["seen"] = _around(kept["seen"], other["seen"])
        kept["score"] = max(kept["score"], other["score"])


def _within(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return np.minimum(boxes * _OUTWARDS, windows * _OUTWARDS) * _OUTWARDS


def _around(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(first * _OUTWARDS, second * _OUTWARDS) * _OUTWARDS


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0).prod(-1)


# A window's size; or True for the usual one; or None to leave it to the model.
Tile = bool | int | tuple[int, int] | None


def chosen_tiling(tile: Tile, own: Tiling | None, resizing: Resizing) -> Tiling | None:
    """What a caller's ``tile`` comes to, for a model that was trained with its ``own`` tiling or with none."""
    if tile is None or tile is False:
        return own if tile is None else None
    if tile is True:
        return own or Tiling(resizing.size if isinstance(resizing, FixedSize) else USUAL_WINDOW, with_whole=True)
    sides = (tile, tile) if isinstance(tile, int) else tile
    if not (
        isinstance(sides, tuple | list)
        and len(sides) == 2
        and all(isinstance(side, int) and side >= SMALLEST_WINDOW for side in sides)
    ):
        raise InputError(f"tile must be True, False, or a side or two of at least {SMALLEST_WINDOW}; got {tile!r}")
    return Tiling(Size(*sides), with_whole=own is None)
