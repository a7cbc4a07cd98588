"""Joins the boxes of overlapping windows. ``exporting/c/tiled_boxes.c`` does the same.

An object that is smaller than the overlap lies whole in some window. A larger one may be cut by all of them, and a
detector that sees only a part of something often boxes its whole view. Such boxes are doubtful, and windows of twice
the size are asked about them, again and again until none is left or one window holds the image.
"""

from collections.abc import Callable

import numpy as np

from ..geometry import Size
from ..results import Boxes
from .windows import OVERLAP, Window, windows_over

SAME_OBJECT = 0.5  # the IoU of two boxes, within the part of the image that both their windows show
PIECED_TOGETHER = 0.85  # the IoU with a wider window's box at which one made of pieces lacks none
AT_THE_EDGE = 0.01  # a box that comes within this share of a window's side from its edge is cut
HELD = 0.75  # the share of a doubtful box that must lie in a wider window's box, for that to explain it
NEARLY_AS_SURE = 0.7  # a score of at least this share of another is not outranked by it
FILLS_ITS_WINDOW = 0.4  # a box with over this share of its window's area is large
_OUTWARDS = np.array([-1, -1, 1, 1])  # the direction in which each of x1, y1, x2, y2 makes a box larger
_NO_PARTNER = -1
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
DetectIn = Callable[[Window], Boxes]  # gives what the detector finds in a window, in that window's pixels


def boxes_in_windows(image: Size, window: Size, detect_in: DetectIn, with_whole: bool) -> Boxes:
    """Return one box for each object in an image.

    Args:
        image: The image's size.
        window: The size of the smallest windows.
        detect_in: A function that runs the detector on one window.
        with_whole: Whether the detector was trained on whole images. The widest windows are then searched as well.
    """
    objects = _search(image, window, windows_over(image, window), detect_in)
    objects = objects[~_are_slivers(objects, window)]
    if with_whole:
        objects = _with_large_objects(objects, image, window, detect_in)

    wider = window
    while _are_doubtful(objects).any() and (wider.width < image.width or wider.height < image.height):
        wider = Size(2 * wider.width, 2 * wider.height)
        doubtful_boxes = objects["box"][_are_doubtful(objects)]
        asked = [corners for corners in windows_over(image, wider) if _are_in_view(doubtful_boxes, corners).any()]
        wide_objects = _search(image, wider, asked, detect_in)
        objects = _explained_by(objects, wide_objects, keep_all=False)

    is_unconfirmed = objects["large"] | objects["cut"].any(1)
    objects = objects[~is_unconfirmed]
    objects = objects[np.argsort(-objects["score"], kind="stable")]
    return Boxes(objects["box"].astype(np.float32), objects["score"].copy(), objects["label"].copy())


def _with_large_objects(objects: np.ndarray, image: Size, window: Size, detect_in: DetectIn) -> np.ndarray:
    """Add the objects that are too large for the overlaps, as the widest windows show them."""
    # Those windows keep their shape, since squashing a whole strip would give false boxes.
    zoom = min(image.width / window.width, image.height / window.height)
    if zoom <= 1 + OVERLAP:
        return objects
    widest = Size(round(window.width * zoom), round(window.height * zoom))
    wide_objects = _search(image, widest, windows_over(image, widest), detect_in)
    wide_objects["large"] = False
    exceeds_overlap = (_sides(wide_objects["box"]) > OVERLAP * np.array(window)).any(1)
    return _explained_by(objects, wide_objects[exceeds_overlap], keep_all=True)


def _search(image: Size, size: Size, windows: list[Window], detect_in: DetectIn) -> np.ndarray:
    """Return the objects in these windows of one size. An object that several windows show is merged."""
    objects = np.empty(0, _OBJECT)
    for window in windows:
        new = _objects_of(detect_in(window), np.array(window), image, size)
        rows_in_view = np.flatnonzero(_are_in_view(objects["box"], window))
        partners = _partners(new, objects[rows_in_view])
        for row in np.flatnonzero(partners != _NO_PARTNER):
            partner_row = rows_in_view[partners[row]]
            _merge(objects[partner_row], new[row])
        objects = np.concatenate([objects, new[partners == _NO_PARTNER]])
    return objects


def _objects_of(detections: Boxes, window: np.ndarray, image: Size, size: Size) -> np.ndarray:
    """Return one window's detections as objects, in the image's pixels."""
    objects = np.empty(len(detections.scores), _OBJECT)
    objects["box"] = detections.boxes + np.tile(window[:2], 2)
    objects["seen"] = window
    is_inner_edge = window != (0, 0, *image)
    touches_edge = np.abs(objects["box"] - window) <= AT_THE_EDGE * np.tile(size, 2)
    fills_window = _areas(objects["box"]) > FILLS_ITS_WINDOW * size.width * size.height
    objects["cut"] = is_inner_edge & touches_edge
    objects["whole"] = ~objects["cut"].any(1)
    objects["large"] = is_inner_edge.any() & fills_window
    objects["score"] = detections.scores
    objects["label"] = detections.labels
    return objects


def _partners(new: np.ndarray, earlier: np.ndarray) -> np.ndarray:
    """Return, for each new object, the row of the earlier one that is most like it, or ``_NO_PARTNER``.

    The surest new objects choose first, and each earlier object is chosen at most once.
    """
    seen_by_both = _within(new["seen"][:, None], earlier["seen"])
    new_parts = _within(new["box"][:, None], seen_by_both)
    earlier_parts = _within(earlier["box"], seen_by_both)
    ious = _iou(new_parts, earlier_parts)
    are_alike = (ious > SAME_OBJECT) & (new["label"][:, None] == earlier["label"])
    score_sums = new["score"][:, None] + earlier["score"].astype(float)
    merits = np.where(are_alike, ious * score_sums, 0)
    partners = np.full(len(new), _NO_PARTNER)
    for row in np.flatnonzero(are_alike.any(1)):
        if merits[row].any():
            partners[row] = merits[row].argmax()
            merits[:, partners[row]] = 0
    return partners


def _merge(kept: np.void, other: np.void) -> None:
    """Make ``kept`` the object that both views show. A view of all of it outranks a view of a part."""
    kept_weight = np.float64(kept["score"] if _shows_all(kept, other) else 0)
    other_weight = np.float64(other["score"] if _shows_all(other, kept) else 0)
    is_whole = kept_weight != 0 or other_weight != 0
    if is_whole:
        kept["box"] = (kept_weight * kept["box"] + other_weight * other["box"]) / (kept_weight + other_weight)
        kept["cut"] = False
    else:
        is_further_out = other["box"] * _OUTWARDS > kept["box"] * _OUTWARDS
        kept["cut"] = np.where(is_further_out, other["cut"], kept["cut"])
        kept["box"] = _around(kept["box"], other["box"])
    kept["whole"] = is_whole
    kept["large"] |= other["large"]
    kept["seen"] = _around(kept["seen"], other["seen"])
    kept["score"] = max(kept["score"], other["score"])


def _shows_all(view: np.void, rival: np.void) -> bool:
    """Return whether a view shows all of its object, given a rival view of the same object.

    A box that stops short of its window's edge is still only a part, if a rival as sure goes on past that edge.
    """
    if not view["whole"]:
        return False
    if rival["score"] < NEARLY_AS_SURE * view["score"]:
        return True
    if view["score"] < NEARLY_AS_SURE * rival["score"]:
        return False
    rival_goes_further = (rival["box"] * _OUTWARDS > view["seen"] * _OUTWARDS).any()
    return not rival_goes_further


def _are_slivers(objects: np.ndarray, window: Size) -> np.ndarray:
    """Return which objects are cut, and so thin that a neighbouring window showed more and found nothing like them."""
    is_cut = objects["cut"][:, :2] | objects["cut"][:, 2:]  # across and down
    is_thin = _sides(objects["box"]) < OVERLAP * np.array(window) / 2
    return (is_cut & is_thin).any(1)


def _are_doubtful(objects: np.ndarray) -> np.ndarray:
    return objects["large"] | ~objects["whole"]


def _explained_by(objects: np.ndarray, wide_objects: np.ndarray, keep_all: bool) -> np.ndarray:
    """Return the objects, with the doubtful ones confirmed or replaced by what wider windows found.

    Args:
        objects: The objects so far. Those that are confirmed are changed in place.
        wide_objects: The objects in the wider windows.
        keep_all: Whether to add even the wide objects that explain no doubtful one.
    """
    is_explained = np.zeros(len(objects), bool)
    is_added = np.zeros(len(wide_objects), bool)
    areas = _areas(objects["box"])
    for row, wide in enumerate(wide_objects):
        is_same_class = objects["label"] == wide["label"]
        ious = _iou(objects["box"], wide["box"])
        is_repeat = is_same_class & (ious > SAME_OBJECT)
        is_held = is_same_class & (_areas(_within(objects["box"], wide["box"])) > HELD * areas)
        is_doubtful = _are_doubtful(objects)
        explained = is_doubtful & (is_repeat | is_held) & (wide["score"] > NEARLY_AS_SURE * objects["score"])
        is_explained |= explained

        # A closer view has the better box, and the wider one only says that it is all there is.
        is_pieced_together = ~objects["cut"].any(1) & (ious > PIECED_TOGETHER)
        is_complete = objects["whole"] | is_pieced_together
        is_as_good = is_repeat & is_complete & (objects["score"] > NEARLY_AS_SURE * wide["score"])
        confirmed = is_as_good & (wide["whole"] | ~is_doubtful)
        objects["whole"] |= confirmed
        objects["large"] &= ~confirmed

        is_added[row] = (keep_all or explained.any()) and not confirmed.any()
    is_replaced = is_explained & _are_doubtful(objects)
    return np.concatenate([objects[~is_replaced], wide_objects[is_added]])


def _are_in_view(boxes: np.ndarray, window: Window) -> np.ndarray:
    """Return which boxes have some part in the window."""
    return _areas(_within(boxes, np.array(window))) > 0


def _within(boxes: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Return the part of each box that lies in its window."""
    return np.minimum(boxes * _OUTWARDS, windows * _OUTWARDS) * _OUTWARDS


def _around(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the smallest box that holds both."""
    return np.maximum(first * _OUTWARDS, second * _OUTWARDS) * _OUTWARDS


def _sides(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(0)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return _sides(boxes).prod(-1)


def _iou(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    intersections = _areas(_within(first, second))
    unions = _areas(first) + _areas(second) - intersections
    return intersections / unions.clip(1e-9)
