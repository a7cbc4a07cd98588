"""Choosing validation images from data that has none, so that no picture lies on both sides."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np

from .file_names import clip_of, shortest_namesake, stem_of
from .fingerprints import distances, near_pairs
from .repeats import equal_pairs, joined, repeat_pairs, version_pairs

HOLD_OUT_EVERY = 5
LAYOUT_RADII = (64, 52, 40, 28, 16)  # bits of 256; few unrelated photos come within the first
NEXT_FRAME_RADIUS = 40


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
    if np.count_nonzero(wanted) < 2:  # one class alone cannot be scored
        wanted = np.maximum(wanted, np.minimum(np.bincount(strata) > 1, np.bincount(strata, ~seen))).astype(int)
    rows, known = np.arange(len(paths)), set(stems := list(map(stem_of, paths)))
    by_name = version_pairs(images, images), _same_names(shortest_namesake(stem, known) for stem in stems)
    relatives = joined(rows, chain(repeat_pairs(images, images, radius), by_name))

    def attempts() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Groups, and the order in which to take them. Wrongly joining two images costs little, so wide ones lead."""
        by_content = np.argsort(images["digest"], kind="stable")  # which adding, renaming and moving leave alone
        yield from ((groups, by_content) for groups in _look_alikes(relatives, images["layout"], stems))
        # It is all one scene. If that is a clip, its end is least like the rest.
        from_the_end = np.argsort([re.sub(r"\d+", lambda number: number[0].zfill(20), stem) for stem in stems])[::-1]
        yield from ((groups, from_the_end) for groups in (relatives, rows))

    for groups, order in attempts():
        if 2 * (held_out := _take_groups(groups, order, strata, seen, wanted)).sum() >= wanted.sum():
            break
    return held_out


def _look_alikes(groups: np.ndarray, layouts: np.ndarray, stems: list[str]) -> list[np.ndarray]:
    """Wider groups than these, from the widest down."""
    following = np.flatnonzero(distances(layouts[:-1], layouts[1:]) < NEXT_FRAME_RADIUS)  # frames are listed in order
    by_radius = dict.fromkeys(LAYOUT_RADII, joined(groups, [(following, following + 1)]))
    for first, second, apart in near_pairs(layouts, layouts, LAYOUT_RADII[0]):
        for limit, known in by_radius.items():
            by_radius[limit] = joined(known, [(first[apart < limit], second[apart < limit])])
    return [joined(by_radius[LAYOUT_RADII[0]], [_same_names(map(clip_of, stems))]), *by_radius.values()]


def _same_names(names: Iterable[str]) -> tuple[np.ndarray, np.ndarray]:
    keys = np.array([zlib.crc32(os.fsencode(name)) for name in names])
    return equal_pairs(keys, keys)


def _take_groups(
    groups: np.ndarray, order: np.ndarray, strata: np.ndarray, seen: np.ndarray, wanted: np.ndarray
) -> np.ndarray:
    """Whole groups, in the order of these rows, until each stratum has about the ``wanted`` number of images."""
    members: dict[int, list[int]] = {}
    free = order[~np.isin(groups, groups[seen])[order]]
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
