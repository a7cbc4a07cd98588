"""Joining the boxes of overlapping windows. ``exporting/c/tiled_boxes.c`` does the same.

An object that is smaller than the overlap lies whole in some window. A larger one may be cut by all of them, and a
detector that sees only a part of something often boxes its whole view. Such boxes are doubtful, and windows of twice
the size are asked about them, again and again until none is left or one window holds the image.
"""

from collections.abc import Callable

import numpy as np

from ..geometry import Size
from ..results.result import Boxes
from .windows import OVERLAP, Window, windows_over

SAME_OBJECT = 0.5  # the IoU of two boxes, within the part of the image that both their windows show
PIECED_TOGETHER = 0.85  # the IoU with a wider window's box at which one made of pieces lacks none
AT_THE_EDGE = 0.01  # of a window's side
HELD = 0.75  # the share of a doubtful box that must lie in a wider window's box, for that to explain it
NEARLY_AS_SURE = 0.7  # and the share of its score that the wider box must have
FILLS_ITS_WINDOW = 0.4  # of the window's area
_OUTWARDS = np.array([-1, -1, 1, 1])  # for x1, y1, x2, y2
_OBJECT = np.dtype(
    [
        ("box", "f8", 4),
        ("seen", "f8", 4),  # the hull of the windows that it was found in
        ("cut", "?", 4),  # the edges past which the object may go on
        ("whole", "?"),  # some window showed all of it
        ("large", "?"),  # it fills its window, and no wider one has confirmed it
        ("score", "f4"),
        ("label", int),
    ]
)
Look = Callable[[Window], Boxes]  # what the detector finds in a window, in that window's pixels


def boxes_in_windows(image: Size, window: Size, look: Look, with_whole: bool) -> Boxes:
    """One box for each object in the image.

    Args:
        with_whole: The detector was trained on whole images, so the widest windows are searched for large objects too.
    """
    objects = _search(image, window, windows_over(image, window), look)
    objects = objects[~_are_slivers(objects, window)]
    # The widest windows that keep their shape. Squashing a whole strip would give false boxes.
    zoom = min(image.width / window.width, image.height / window.height)
    if with_whole and zoom > 1 + OVERLAP:
        widest = Size(round(window.width * zoom), round(window.height * zoom))
        found = _search(image, widest, windows_over(image, widest), look)
        found["large"] = False
        too_large_for_overlaps = (_sides(found["box"]) > OVERLAP * np.array(window)).any(1)
        objects = _explained_by(objects, found[too_large_for_overlaps], keep_all=True)

    wider = window
    while _are_doubtful(objects).any() and (wider.width < image.width or wider.height < image.height):
        wider = Size(2 * wider.width, 2 * wider.height)
        doubtful = objects["box"][_are_doubtful(objects)]
        asked = [each for each in windows_over(image, wider) if _areas(_within(doubtful, np.array(each))).any()]
        objects = _explained_by(objects, _search(image, wider, asked, look), keep_all=False)

    objects = objects[~(objects["large"] | objects["cut"].any(1))]
    objects = objects[np.argsort(-objects["score"], kind="stable")]
    return Boxes(objects["box"].astype(np.float32), objects["score"].copy(), objects["label"].copy())


def _search(image: Size, size: Size, windows: list[Window], look: Look) -> np.ndarray:
    """The objects in these windows of one size. One that several show is merged."""
    objects = np.empty(0, _OBJECT)
    for window in windows:
        new = _objects_of(look(window), np.array(window), image, size)
        near = np.flatnonzero(_areas(_within(objects["box"], np.array(window))) > 0)
        partners = _partners(new, objects[near])
        for own in np.flatnonzero(partners >= 0):
            _merge(objects[near[partners[own]]], new[own])
        objects = np.concatenate([objects, new[partners < 0]])
    return objects


def _objects_of(found: Boxes, window: np.ndarray, image: Size, size: Size) -> np.ndarray:
    objects = np.empty(len(found.scores), _OBJECT)
    objects["box"] = found.boxes + np.tile(window[:2], 2)
    objects["seen"] = window
    is_inner_edge = window != (0, 0, *image)
    objects["cut"] = is_inner_edge & (np.abs(objects["box"] - window) <= AT_THE_EDGE * np.tile(size, 2))
    objects["whole"] = ~objects["cut"].any(1)
    objects["large"] = is_inner_edge.any() & (_areas(objects["box"]) > FILLS_ITS_WINDOW * size.width * size.height)
    objects["score"] = found.scores
    objects["label"] = found.labels
    return objects


def _partners(new: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """For each new object, the surest first, the earlier one that is most like it and still free; or -1."""
    shared = _within(new["seen"][:, None], earlier["seen"])
    overlaps = _overlaps(_within(new["box"][:, None], shared), _within(earlier["box"], shared))
    alike = (overlaps > SAME_OBJECT) & (new["label"][:, None] == earlier["label"])
    merits = alike * overlaps * (new["score"][:, None] + earlier["score"].astype(float))
    partners = np.full(len(new), -1)
    for own in np.flatnonzero(alike.any(1)):
        if merits[own].any():
            partners[own] = merits[own].argmax()
            merits[:, partners[own]] = 0
    return partners


def _merge(kept: np.void, other: np.void) -> None:
    """Make ``kept`` the object that both show. A view of all of it outranks a view of a part."""
    views = kept, other
    weights = np.array([view["score"] * _shows_all(view, rival) for view, rival in (views, views[::-1])], float)
    if weights.any():
        kept["box"] = (weights[0] * kept["box"] + weights[1] * other["box"]) / weights.sum()
        kept["cut"] = False
    else:
        is_further_out = other["box"] * _OUTWARDS > kept["box"] * _OUTWARDS
        kept["cut"] = np.where(is_further_out, other["cut"], kept["cut"])
        kept["box"] = _around(kept["box"], other["box"])
    kept["whole"] = weights.any()
    kept["large"] |= other["large"]
    kept["seen"] = _around(kept["seen"], other["seen"])
    kept["score"] = max(kept["score"], other["score"])


def _shows_all(view: np.void, rival: np.void) -> bool:
    """A box that stops short of its window's edge is still a part, if a rival as sure goes on past that edge."""
    goes_further = (rival["box"] * _OUTWARDS > view["seen"] * _OUTWARDS).any()
    is_outranked = view["score"] < NEARLY_AS_SURE * rival["score"]
    outranks = rival["score"] < NEARLY_AS_SURE * view["score"]
    return bool(view["whole"] and (outranks or not (goes_further or is_outranked)))


def _are_slivers(objects: np.ndarray, window: Size) -> np.ndarray:
    """Which are cut, and so thin that a neighbour showed all that they do and more, and found nothing like them."""
    is_cut = objects["cut"][:, :2] | objects["cut"][:, 2:]
    return (is_cut & (_sides(objects["box"]) < OVERLAP * np.array(window) / 2)).any(1)


def _are_doubtful(objects: np.ndarray) -> np.ndarray:
    return objects["large"] | ~objects["whole"]


def _explained_by(objects: np.ndarray, found: np.ndarray, keep_all: bool) -> np.ndarray:
    """The objects, with the doubtful ones confirmed or replaced by what wider windows ``found``."""
    kept = np.ones(len(objects), bool)
    added = np.zeros(len(found), bool)
    areas = _areas(objects["box"])
    for number, wide in enumerate(found):
        same = objects["label"] == wide["label"]
        overlaps = _overlaps(objects["box"], wide["box"])
        is_repeat = same & (overlaps > SAME_OBJECT)
        is_held = same & (_areas(_within(objects["box"], wide["box"])) > HELD * areas)
        is_doubtful = _are_doubtful(objects)
        explained = is_doubtful & (is_repeat | is_held) & (wide["score"] > NEARLY_AS_SURE * objects["score"])
        is_complete = objects["whole"] | (~objects["cut"].any(1) & (overlaps > PIECED_TOGETHER))
        # A closer view has the better box, and the wider one only says that it is all there is.
        is_as_good = is_repeat & is_complete & (objects["score"] > NEARLY_AS_SURE * wide["score"])
        confirmed = is_as_good & (wide["whole"] | ~is_doubtful)
        objects["whole"] |= confirmed
        objects["large"] &= ~confirmed
        added[number] = (keep_all or explained.any()) and not confirmed.any()
        kept &= ~explained
    return np.concatenate([objects[kept | ~_are_doubtful(objects)], found[added]])


def _within(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    return np.minimum(boxes * _OUTWARDS, windows * _OUTWARDS) * _OUTWARDS


def _around(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.maximum(first * _OUTWARDS, second * _OUTWARDS) * _OUTWARDS


def _sides(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return _sides(boxes).prod(-1)


def _overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    common = _areas(_within(first, second))
    return common / (_areas(first) + _areas(second) - common).clip(1e-9)
