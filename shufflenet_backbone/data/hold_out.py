"""Choosing validation images from data that has none, so that no picture lies on both sides."""

import os
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from .file_names import clip_of, shortest_namesake, stem_of
from .fingerprints import distances, near_pairs
from .repeats import equal_pairs, joined, repeat_pairs, version_pairs

HOLD_OUT_EVERY = 5
LAYOUT_RADII = (64, 52, 40, 28, 16)  # bits of 256; few unrelated photos come within the first
NEXT_FRAME_RADIUS = 40
FEWEST_TO_CHOOSE_BY = 10  # validation images. With fewer, the best score of a run is mostly luck
ENOUGH_TO_CHOOSE_BY = 200


class Sightings(NamedTuple):
    """Which classes each image shows: entry N says that image ``images[N]`` has a label of the class ``labels[N]``."""

    images: np.ndarray
    labels: np.ndarray

    def strata(self, image_count: int) -> np.ndarray:
        """A number for each image: 0 if it has no label, and otherwise by the rarest class in view."""
        ranks = np.argsort(np.argsort(-np.bincount(self.labels), kind="stable")) + 1
        strata = np.zeros(image_count, int)
        np.maximum.at(strata, self.images, ranks[self.labels])
        return strata


def usual_count(total: int) -> float:
    """How many of so many images should validate: a fifth, or up to a third if only that is enough to choose by."""
    return max(total / HOLD_OUT_EVERY, FEWEST_TO_CHOOSE_BY if total >= 3 * FEWEST_TO_CHOOSE_BY else 0)


def choose(
    paths: np.ndarray,
    images: np.ndarray,
    sightings: Sightings,
    seen: np.ndarray,
    radius: int,
    count: float,
    scored: np.ndarray,
) -> np.ndarray:
    """Which images to hold out: a like share of each class, in whole groups of related pictures.

    Args:
        images: Their survey.
        seen: Which of them must be trained on, because the starting weights already were.
        radius: Within which two are the same picture.
        count: About how many are wanted.
        scored: The classes that other validation images show. Each of the rest gets an image, if it can spare one.
    """
    strata = sightings.strata(len(paths))
    if np.bincount(strata).max() < 3:  # too few of any kind to share out by kind
        strata = np.zeros_like(strata)
    sizes, free = np.bincount(strata), np.bincount(strata, ~seen)
    wanted = np.minimum(np.rint(sizes * count / len(paths)), free).astype(int)
    if count and np.count_nonzero(wanted) < 2:  # one class alone cannot be scored
        wanted = np.maximum(wanted, np.minimum(sizes > 1, free)).astype(int)
    for groups, order in _groupings(paths, images, radius):
        held_out = _take_groups(groups, order, strata, seen, wanted)
        if 2 * held_out.sum() >= wanted.sum():
            break
    return _with_each_class_on_both_sides(held_out, groups, sightings, seen, scored)


def _groupings(paths: np.ndarray, images: np.ndarray, radius: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Groups, and the order in which to take them. Wrongly joining two images costs little, so wide ones lead."""
    rows, stems, layouts = np.arange(len(paths)), list(map(stem_of, paths)), images["layout"]
    known = set(stems)
    by_name = [version_pairs(images, images), _same_names(shortest_namesake(stem, known) for stem in stems)]
    relatives = joined(rows, chain(repeat_pairs(images, images, radius), by_name))
    in_time = np.argsort([re.sub(r"\d+", lambda number: number[0].zfill(20), stem) for stem in stems])
    by_content = np.argsort(images["digest"], kind="stable")  # which adding, renaming and moving leave alone
    for groups in _look_alikes(relatives, layouts, stems, in_time):
        yield groups, by_content

    # It is all one scene. If that is a recording, its end is least like the rest, and must be taken in one piece:
    # frames from all over it pass for copies, and holding those out would split the objects that they show.
    if _is_a_recording(layouts[in_time]):
        relatives = joined(rows, by_name)
    yield relatives, in_time[::-1]
    yield rows, in_time[::-1]


def _is_a_recording(layouts: np.ndarray) -> bool:
    """Whether each picture is far more like the next than like those much later."""
    to_next = distances(layouts[:-1], layouts[1:])
    to_distant = distances(layouts, np.roll(layouts, len(layouts) // 2, 0))
    return bool(len(to_next) and 2 * np.median(to_next) <= np.median(to_distant))


def _look_alikes(groups: np.ndarray, layouts: np.ndarray, stems: list[str], in_time: np.ndarray) -> list[np.ndarray]:
    """Wider groups than these, from the widest down."""
    is_next_frame = distances(layouts[in_time[:-1]], layouts[in_time[1:]]) < NEXT_FRAME_RADIUS
    clips = joined(groups, [(in_time[:-1][is_next_frame], in_time[1:][is_next_frame])])
    by_radius = dict.fromkeys(LAYOUT_RADII, clips)
    for first, second, apart in near_pairs(layouts, layouts, LAYOUT_RADII[0]):
        for limit, known in by_radius.items():
            by_radius[limit] = joined(known, [(first[apart < limit], second[apart < limit])])
    return [joined(by_radius[LAYOUT_RADII[0]], [_same_names(map(clip_of, stems))]), *by_radius.values()]


def _with_each_class_on_both_sides(
    held_out: np.ndarray, groups: np.ndarray, sightings: Sightings, seen: np.ndarray, scored: np.ndarray
) -> np.ndarray:
    """Move whole groups until every class can be learnt, and every class that can spare a group can be scored."""
    if not len(sightings.labels):
        return held_out
    shape = len(groups), max(sightings.labels.max(), scored.max(initial=0)) + 1
    shown = csr_array((np.ones(len(sightings.labels), bool), (groups[sightings.images], sightings.labels)), shape)
    showing = csr_array(shown.T)
    sizes = np.bincount(groups, minlength=len(groups))
    is_held, is_seen = (np.bincount(groups, marked, len(groups)) > 0 for marked in (held_out, seen))
    to_learn, to_score = (showing @ side.astype(int) for side in (~is_held, is_held))  # groups of each class
    to_score[scored] += 1

    def classes_in(group: int) -> np.ndarray:
        return shown.indices[shown.indptr[group] : shown.indptr[group + 1]]

    def groups_with(label: int) -> list[int]:
        return sorted(showing.indices[showing.indptr[label] : showing.indptr[label + 1]], key=sizes.__getitem__)

    def move(group: int) -> None:
        is_held[group] = not is_held[group]
        to_score[classes_in(group)] += 1 if is_held[group] else -1
        to_learn[classes_in(group)] -= 1 if is_held[group] else -1

    for label in np.flatnonzero(to_learn == 0).tolist():
        if not to_learn[label] and groups_with(label):
            move(groups_with(label)[0])
    room = len(groups) // 2 - sizes[is_held].sum()
    largest = max(len(groups) // HOLD_OUT_EVERY, 1)
    for label in np.flatnonzero(to_score == 0).tolist():
        for group in groups_with(label):
            can_be_spared = not is_seen[group] and (to_learn[classes_in(group)] > 1).all()
            if can_be_spared and sizes[group] <= min(largest, room) and not to_score[label]:
                move(group)
                room -= sizes[group]
    return is_held[groups]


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
