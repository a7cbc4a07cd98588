"""Frames of a recording: their order in time, and where it can be cut without parting an object's frames."""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from .fingerprints import distances

NEXT_FRAME_RADIUS = 40  # bits of a layout's 256
_AS_SMOOTH = 1.25  # the ratio within which two orders change equally little from frame to frame


def time_order(stems: Sequence[str], layouts: np.ndarray) -> np.ndarray:
    """The rows in the order of their paths; or of their names alone, if one recording was sorted into folders."""
    paths = [re.sub(r"\d+", lambda number: number[0].zfill(20), stem) for stem in stems]
    names = [path.rpartition("/")[2] for path in paths]
    by_path = np.argsort(paths)
    if len(set(names)) < len(names):
        return by_path
    by_name = np.argsort(names)
    change_by_name = _changes(layouts[by_name]).sum()
    return by_name if change_by_name <= _AS_SMOOTH * _changes(layouts[by_path]).sum() else by_path


def is_a_recording(layouts: np.ndarray) -> bool:
    """Whether each of these pictures, which are in time order, is far more like the next than like those much later."""
    to_next = _changes(layouts)
    to_distant = distances(layouts, np.roll(layouts, len(layouts) // 2, 0))
    return bool(len(to_next) and 2 * np.median(to_next) <= np.median(to_distant))


def follows_on(layouts: np.ndarray) -> np.ndarray:
    """For each picture but the first, whether it could be the frame after the one before it."""
    return _changes(layouts) < NEXT_FRAME_RADIUS


def takes_of(layouts: np.ndarray, shown: csr_array) -> np.ndarray:
    """The number of each frame's take, which lasts until the scene changes or every class in view has left it.

    Args:
        layouts: Of the frames, in time order.
        shown: Frames x classes, in that order: 1 where the class is in view.
    """
    is_empty = shown.sum(1) == 0
    keeps_a_class = (shown[:-1] * shown[1:]).sum(1) > 0
    stays_empty = is_empty[:-1] & is_empty[1:]
    goes_on = follows_on(layouts) & (keeps_a_class | stays_empty)
    return np.cumsum([0, *~goes_on])


def ends_of(takes: np.ndarray, share: float) -> np.ndarray:
    """Which frames lie in the last ``share`` of their take."""
    lengths = np.bincount(takes)
    frames_to_come = np.cumsum(lengths)[takes] - np.arange(len(takes))
    return frames_to_come <= np.rint(share * lengths)[takes]


def _changes(layouts: np.ndarray) -> np.ndarray:
    return distances(layouts[:-1], layouts[1:])
