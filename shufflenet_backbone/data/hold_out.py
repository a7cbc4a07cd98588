"""Choosing validation images from data that has none, so that no picture lies on both sides."""

import os
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from . import recordings
from .file_names import clip_of, shortest_namesake, stem_of
from .fingerprints import near_pairs
from .repeats import equal_pairs, joined, repeat_pairs, version_pairs

HOLD_OUT_EVERY = 5
LAYOUT_RADII = (64, 52, 40, 28, 16)  # bits of 256; few unrelated photos come within the first
NEIGHBOUR_RADII = (24, 16, 12, 8, 6, 4, 3)  # of the finer sketch, among pictures of one scene
FEWEST_TO_CHOOSE_BY = 10  # validation images. With fewer, the best score of a run is mostly luck
ENOUGH_TO_CHOOSE_BY = 200
FRAMES_LOST_AT_A_CUT = 3  # about so many are too like the last that is trained on, and are not scored
_Pairs = tuple[np.ndarray, np.ndarray]  # rows, and the rows that they go with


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

    def table(self, image_count: int) -> csr_array:
        """Images x classes: 1 where the class is in view."""
        shape = image_count, self.labels.max(initial=0) + 1
        return csr_array((np.ones(len(self.labels), bool), (self.images, self.labels)), shape).astype(np.int32)


class _Quota(NamedTuple):
    """What is to be held out."""

    strata: np.ndarray  # of each image
    seen: np.ndarray  # whether each image must be trained on
    wanted: np.ndarray  # images, of each stratum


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
    for held_out, groups in _proposals(paths, images, sightings, radius, _Quota(strata, seen, wanted)):
        held_out = _with_each_class_on_both_sides(held_out, groups, sightings, seen, scored)
        if 2 * held_out.sum() >= wanted.sum():
            break
    return held_out


def _proposals(
    paths: np.ndarray, images: np.ndarray, sightings: Sightings, radius: int, quota: _Quota
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Images to hold out, with each image's group. Wrongly joining two images costs little, so wide groups lead."""
    rows, stems, layouts = np.arange(len(paths)), list(map(stem_of, paths)), images["layout"]
    known = set(stems)
    by_name = [version_pairs(images, images), _same_names(shortest_namesake(stem, known) for stem in stems)]
    relatives = joined(rows, chain(repeat_pairs(images, images, radius), by_name))
    in_time = recordings.time_order(stems, layouts)
    is_recording = recordings.is_a_recording(layouts[in_time])
    by_content = np.argsort(images["digest"], kind="stable")  # which adding, renaming and moving leave alone

    clips = joined(relatives, [_next_frames(layouts, in_time)])
    look_alikes = _by_likeness(clips, layouts, LAYOUT_RADII)
    for groups in [joined(look_alikes[0], [_same_names(map(clip_of, stems))]), *look_alikes]:
        held_out = _take_groups(groups, by_content, quota)
        is_a_whole_camera = is_recording and held_out.sum() > 2 * quota.wanted.sum()
        if 2 * held_out.sum() >= quota.wanted.sum() and not is_a_whole_camera:
            yield held_out, groups

    # It is all one scene, or two. In a recording, frames from all over it pass for copies, so only time can part them.
    if is_recording:
        yield from _cuts_of_a_recording(layouts, in_time, sightings.table(len(rows)), by_name, quota)
        relatives = joined(rows, by_name)
    else:  # the names may have lost a recording's order, but each frame is still most like its neighbours
        for groups in _by_likeness(relatives, images["detail"], NEIGHBOUR_RADII):
            held_out = _take_groups(groups, by_content, quota)
            if 3 * held_out.sum() >= 2 * quota.wanted.sum():
                yield held_out, groups
    for groups in (relatives, rows):
        yield _take_groups(groups, in_time[::-1], quota), groups


def _next_frames(layouts: np.ndarray, in_time: np.ndarray) -> _Pairs:
    follows = recordings.follows_on(layouts[in_time])
    return in_time[:-1][follows], in_time[1:][follows]


def _by_likeness(groups: np.ndarray, sketches: np.ndarray, radii: Sequence[int]) -> list[np.ndarray]:
    """For each radius, from the widest down, these groups with those joined whose sketches come within it."""
    by_radius = dict.fromkeys(radii, groups)
    for first, second, apart in near_pairs(sketches, sketches, radii[0]):
        for limit, known in by_radius.items():
            by_radius[limit] = joined(known, [(first[apart < limit], second[apart < limit])])
    return list(by_radius.values())


def _cuts_of_a_recording(
    layouts: np.ndarray, in_time: np.ndarray, shown: csr_array, versions: Sequence[_Pairs], quota: _Quota
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Propose cutting only the long takes, and then cutting every take.

    The ends are held out, unless holding out the starts leaves more classes to train on.
    """
    for longest_uncut in (len(layouts) / 3, 0):
        proposals = []
        for order in (in_time, in_time[::-1]):
            takes = recordings.takes_of(layouts[order], shown[order])
            is_cut = np.bincount(takes)[takes] > longest_uncut
            proposals.append(_cut_takes(order, takes, is_cut, versions, quota))
        classes_left = [np.count_nonzero(shown[~held_out].sum(0)) for held_out, _ in proposals]
        yield proposals[np.argmax(classes_left)]


def _cut_takes(
    in_time: np.ndarray, takes: np.ndarray, is_cut: np.ndarray, versions: Sequence[_Pairs], quota: _Quota
) -> tuple[np.ndarray, np.ndarray]:
    """A proposal for a recording: the end of each take that ``is_cut``, in one piece, and some other takes whole."""
    count = quota.wanted.sum()
    if count >= FEWEST_TO_CHOOSE_BY:
        count = max(count, FEWEST_TO_CHOOSE_BY + FRAMES_LOST_AT_A_CUT)
    share = count / len(takes)
    is_end = is_cut & recordings.ends_of(takes, share) & ~quota.seen[in_time]
    # An end is parted where its classes change, so that a class seen only there can go back to training.
    is_new_stratum = np.diff(quota.strata[in_time]) != 0
    starts_a_piece = (np.diff(takes) != 0) | np.diff(is_end) | (is_end[1:] & is_new_stratum)
    pieces = np.cumsum([0, *starts_a_piece])

    by_row = np.argsort(in_time)
    groups, is_cut, is_end = joined(pieces[by_row], versions), is_cut[by_row], is_end[by_row]
    whole_ends = ~np.isin(groups, groups[~is_end])
    wanted_whole = np.rint(share * np.bincount(quota.strata, ~is_cut)).astype(int)
    whole_takes = _take_groups(groups, in_time[::-1], _Quota(quota.strata, quota.seen | is_cut, wanted_whole))
    return whole_ends | whole_takes, groups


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


def _same_names(names: Iterable[str]) -> _Pairs:
    keys = np.array([zlib.crc32(os.fsencode(name)) for name in names])
    return equal_pairs(keys, keys)


def _take_groups(groups: np.ndarray, order: np.ndarray, quota: _Quota) -> np.ndarray:
    """Whole groups, in the order of these rows, until each stratum has about the wanted number of images."""
    strata, seen, wanted = quota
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
