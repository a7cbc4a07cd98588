"""Choosing validation images from data that has none, so that no picture lies on both sides."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from .fingerprints import distances, near_pairs
from .repeats import equal_pairs, joined, repeat_pairs

HOLD_OUT_EVERY = 5
LAYOUT_RADII = (16, 28, 40, 52, 64)  # bits of 256; few unrelated photos come within the last

_EDITS = r"(?:aug(?:mented)?|copy|[hv]?flip(?:ped)?|mirror(?:ed)?|rot(?:ated?)?|crop(?:ped)?|blur|bright|noise)"
_EDITED = re.compile(rf"^{_EDITS}[ _-]*\d*[ _-]+|(?:[ _-]+{_EDITS}[ _(-]*\d*\)?)+$")
_FRAME = re.compile(r"(.*(?:frame|mp4|mov|avi))[ _#-]*\d+")


def choose(paths: np.ndarray, images: np.ndarray, strata: np.ndarray, seen: np.ndarray, radius: int) -> np.ndarray:
    """Which images to hold out: about a fifth of each stratum, in whole groups of related pictures.

    Args:
        images: Their survey.
        seen: Which of them must be trained on, because the starting weights already were.
        radius: Within which two are the same picture.
    """
    if np.bincount(strata).max() < 3:  # too few of any kind to share out by kind
        strata = np.zeros_like(strata)
    wanted = np.minimum(np.rint(np.bincount(strata) / HOLD_OUT_EVERY), np.bincount(strata, ~seen)).astype(int)
    # Wrongly joining two images costs nothing, so take the widest grouping that leaves enough groups to choose from.
    for groups in reversed(list(_groupings(paths, images, radius))):
        held_out = _take_groups(groups, images["digest"], strata, seen, wanted)
        if 2 * held_out.sum() >= max(wanted.sum(), 1):
            return held_out
    return _take_endings(paths, strata, seen, wanted)


def _groupings(paths: np.ndarray, images: np.ndarray, radius: int) -> Iterator[np.ndarray]:
    """Each image's group, with ever weaker likeness taken to join two."""
    stems = [os.path.splitext(os.fsdecode(path).lower())[0] for path in paths]  # noqa: PTH122
    yield (groups := joined(np.arange(len(paths)), repeat_pairs(images, images, radius)))
    origins = images["origin"]
    yield (groups := joined(groups, [equal_pairs(origins, origins), _same_names(map(_unedited, stems))]))

    layouts, rows = images["layout"], np.arange(len(paths))
    by_radius = dict.fromkeys(LAYOUT_RADII, groups)
    following = rows[:-1], rows[1:], distances(layouts[:-1], layouts[1:])  # frames are listed in order
    for first, second, apart in chain([following], near_pairs(layouts, layouts, max(LAYOUT_RADII))):
        for limit, known in by_radius.items():
            by_radius[limit] = joined(known, [(first[apart < limit], second[apart < limit])])
    yield from by_radius.values()
    yield joined(by_radius[max(LAYOUT_RADII)], [_same_names(map(_clip, stems))])


def _unedited(stem: str) -> str:
    folder, _, name = stem.rpartition("/")
    return f"{folder}/{_EDITED.sub('', name)}"


def _clip(stem: str) -> str:
    folder, _, name = stem.rpartition("/")
    return f"{folder}/{match[1]}" if (match := _FRAME.match(name)) else stem


def _same_names(names: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    keys = np.array([zlib.crc32(os.fsencode(name)) for name in names])
    return equal_pairs(keys, keys)


def _take_groups(
    groups: np.ndarray, digests: np.ndarray, strata: np.ndarray, seen: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """In the order of their contents' digests, which adding, renaming and moving files leave alone."""
    members: dict[int, list[int]] = {}
    free = np.flatnonzero(~np.isin(groups, groups[seen]))
    free = free[np.argsort(digests[free], kind="stable")]
    for group, stratum in zip(groups[free].tolist(), strata[free].tolist(), strict=True):
        members.setdefault(group, []).append(stratum)
    room, missing, taken = (np.bincount(strata) // 2).tolist(), wanted.tolist(), set()

    def take(group: int) -> None:
        counts = Counter(members[group])
        if all(count <= room[stratum] for stratum, count in counts.items()):
            taken.add(group)
            for stratum, count in counts.items():
                room[stratum] -= count
                missing[stratum] -= count

    for group, own in members.items():
        if own.count(own[0]) <= missing[own[0]]:
            take(group)
    for group in sorted(members.keys() - taken, key=lambda group: len(members[group])):  # where all were too large
        if 2 * missing[stratum := members[group][0]] > wanted[stratum]:
            take(group)
    return np.isin(groups, list(taken))


def _take_endings(paths: np.ndarray, strata: np.ndarray, seen: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """For one unbroken clip: its end is least like the rest."""
    numbered = [re.sub(rb"\d+", lambda number: number[0].zfill(20), path) for path in paths.tolist()]
    held_out, missing = np.zeros(len(paths), bool), wanted.copy()
    for row in np.argsort(numbered)[::-1]:
        if missing[strata[row]] and not seen[row]:
            held_out[row] = True
            missing[strata[row]] -= 1
    return held_out
