"""This module puts a recording's frames in order, and finds where it can be cut without parting an object's frames.

Every ``layouts`` here has a coarse sketch for each frame, as ``fingerprints.describe`` makes them.
"""

import re
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from .fingerprints import distances

NEXT_FRAME_RADIUS = 40  # bits of a layout's 256
_AS_SMOOTH = 1.25  # the ratio within which two orders change equally little from frame to frame


def time_order(paths: Sequence[str], layouts: np.ndarray) -> np.ndarray:
    """Return the rows in the order of their paths; or of their names alone, if one recording was sorted into folders.

    Args:
        paths: The images' paths, without suffixes.
        layouts: Their layouts.
    """
    sortable_paths = [_with_padded_numbers(path) for path in paths]
    names = [path.rpartition("/")[2] for path in sortable_paths]
    by_path = np.argsort(sortable_paths)
    if len(set(names)) < len(names):
        return by_path
    by_name = np.argsort(names)
    change_by_name = _changes(layouts[by_name]).sum()
    change_by_path = _changes(layouts[by_path]).sum()
    return by_name if change_by_name <= _AS_SMOOTH * change_by_path else by_path


def is_a_recording(layouts: np.ndarray) -> bool:
    """Return whether each of the ``layouts``, in time order, is far more like the next than like those much later."""
    if len(layouts) < 2:
        return False
    to_next = _changes(layouts)
    to_distant = distances(layouts, np.roll(layouts, len(layouts) // 2, axis=0))
    return bool(2 * np.median(to_next) <= np.median(to_distant))


def follows_on(layouts: np.ndarray) -> np.ndarray:
    """Return, for each of the ``layouts`` but the first, whether it could be the frame after the one before it."""
    return _changes(layouts) < NEXT_FRAME_RADIUS


def takes_of(layouts: np.ndarray, shown: csr_array) -> np.ndarray:
    """Return the number of each frame's take, which lasts until the scene changes or every class in view has left it.

    Args:
        layouts: The frames' layouts, in time order.
        shown: A table of the frames, in that order, by classes. It has 1 where the class is in view.
    """
    is_empty = shown.sum(1) == 0
    keeps_a_class = (shown[:-1] * shown[1:]).sum(1) > 0
    stays_empty = is_empty[:-1] & is_empty[1:]
    goes_on = follows_on(layouts) & (keeps_a_class | stays_empty)
    return numbered_runs(~goes_on)


def numbered_runs(starts_a_run: np.ndarray) -> np.ndarray:
    """Return the number of each frame's run, given whether each frame but the first ``starts_a_run``."""
    return np.cumsum([0, *starts_a_run])


def ends_of(takes: np.ndarray, share: float) -> np.ndarray:
    """Return whether each frame lies at the end of its take.

    Args:
        takes: The number of each frame's take, in time order.
        share: How much of a take counts as its end.
    """
    lengths = np.bincount(takes)
    frames_to_come = np.cumsum(lengths)[takes] - np.arange(len(takes))
    return frames_to_come <= np.rint(share * lengths)[takes]


def _with_padded_numbers(path: str) -> str:
    """Pad each number with zeros, so that frame 9 sorts before frame 10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), path)


def _changes(layouts: np.ndarray) -> np.ndarray:
    """Return the number of bits that change from each frame to the next."""
    return distances(layouts[:-1], layouts[1:])
