"""This module chooses validation images from data that has none, so that no picture lies on both sides.

Related images form a group, and a group is held out whole or not at all. An array of ``groups`` gives each image's
group as a number. A stratum is a set of images that is shared out by itself, so that every class gets a like share.
"""

import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from . import recordings
from .class_balance import with_each_class_on_both_sides
from .file_names import bare_path, clip_of, shortest_namesake
from .fingerprints import near_pairs
from .repeats import RowPairs, equal_pairs, joined, repeat_pairs, version_pairs

HOLD_OUT_EVERY = 5
SCENE_RADIUS = 64  # bits of a layout's 256; few unrelated photos come within it
NEIGHBOUR_RADII = (24, 12, 6, 3)  # bits of the finer sketch, among pictures of one scene
FEWEST_TO_CHOOSE_BY = 10  # validation images. With fewer, the best score of a run is mostly luck
ENOUGH_TO_CHOOSE_BY = 200
FRAMES_LOST_AT_A_CUT = 3  # about so many are too like the last that is trained on, and are not scored


class Sightings(NamedTuple):
    """These say which classes each image shows: image ``images[N]`` has a label of the class ``labels[N]``."""

    images: np.ndarray
    labels: np.ndarray

    def strata(self, image_count: int) -> np.ndarray:
        """Return the stratum of each of ``image_count`` images: 0 if it has no label, or else by its rarest class."""
        commonest_first = np.argsort(-np.bincount(self.labels), kind="stable")
        rarities = np.argsort(commonest_first) + 1
        strata = np.zeros(image_count, int)
        np.maximum.at(strata, self.images, rarities[self.labels])
        return strata

    def table(self, image_count: int) -> csr_array:
        """Return a table of ``image_count`` images by classes, which has 1 where the class is in view."""
        shape = (image_count, self.labels.max(initial=0) + 1)
        marks = np.ones(len(self.labels), bool)
        return csr_array((marks, (self.images, self.labels)), shape).astype(np.int32)


class _Quota(NamedTuple):
    """This says how many images are to be held out, and which may not be."""

    strata: np.ndarray  # of each image
    must_train: np.ndarray  # whether each image has to stay in training
    wanted: np.ndarray  # images of each stratum

    @property
    def total(self) -> int:
        """Return how many images are wanted in all."""
        return int(self.wanted.sum())


class _Proposal(NamedTuple):
    """This is one way to split the images."""

    held_out: np.ndarray  # whether each image is
    groups: np.ndarray


def usual_count(total: int) -> float:
    """Return how many of ``total`` images should validate: a fifth, but at least ten if there are 30 or more."""
    fifth = total / HOLD_OUT_EVERY
    if total >= 3 * FEWEST_TO_CHOOSE_BY:
        return max(fifth, FEWEST_TO_CHOOSE_BY)
    return fifth


def choose(
    paths: np.ndarray,
    images: np.ndarray,
    sightings: Sightings,
    seen: np.ndarray,
    radius: int,
    count: float,
    scored: np.ndarray,
) -> np.ndarray:
    """Return whether to hold out each image: a like share of each class, in whole groups of related pictures.

    Args:
        paths: The images' paths, as bytes.
        images: Their rows of a survey.
        sightings: The classes that they show.
        seen: Whether each must be trained on, because the starting weights already were.
        radius: Two images whose details differ in fewer bits than this are the same picture.
        count: About how many images are wanted.
        scored: The classes that other validation images show. Each of the rest gets an image, if it can spare one.
    """
    quota = _quota(sightings, seen, count)
    largest_group = max(len(paths) // HOLD_OUT_EVERY, 1)
    for held_out, groups in _proposals(paths, images, sightings, radius, quota):
        held_out = with_each_class_on_both_sides(
            held_out, groups, sightings.images, sightings.labels, seen, scored, largest_group
        )
        if 2 * held_out.sum() >= quota.total:
            break
    return held_out


def _quota(sightings: Sightings, seen: np.ndarray, count: float) -> _Quota:
    """Share ``count`` images among the strata, by their sizes."""
    image_count = len(seen)
    strata = sightings.strata(image_count)
    if np.bincount(strata).max() < 3:  # too few of any kind to share out by kind
        strata = np.zeros_like(strata)
    sizes = np.bincount(strata)
    available = np.bincount(strata, weights=~seen)
    shares = sizes * count / image_count
    wanted = np.minimum(np.rint(shares), available).astype(int)
    if count and np.count_nonzero(wanted) < 2:  # one class alone cannot be scored
        can_spare_one = (sizes > 1) & (available > 0)
        wanted[can_spare_one & (wanted == 0)] = 1

    # Rounding each stratum's share may leave a small data set just short of the ten that it should get.
    most = np.minimum(sizes // 2, available)
    while wanted.sum() < FEWEST_TO_CHOOSE_BY <= count and (wanted < most).any():
        shortfalls = np.where(wanted < most, shares - wanted, -np.inf)
        wanted[shortfalls.argmax()] += 1
    return _Quota(strata, seen, wanted)


def _proposals(
    paths: np.ndarray, images: np.ndarray, sightings: Sightings, radius: int, quota: _Quota
) -> Iterator[_Proposal]:
    """Yield ways to split the images, the widest groups first, since wrongly joining two images costs little."""
    alone = np.arange(len(paths))  # each image is a group of its own
    names = [bare_path(path) for path in paths]
    layouts = images["layout"]
    in_time = recordings.time_order(names, layouts)
    is_recording = recordings.is_a_recording(layouts[in_time])
    by_content = np.argsort(images["digest"], kind="stable")  # adding, renaming and moving files leave this alone

    all_names = set(names)
    namesakes = _same_names(shortest_namesake(name, all_names) for name in names)
    versions = [version_pairs(images, images), namesakes]
    copies = joined(alone, repeat_pairs(images, images, radius))
    relatives = joined(copies, versions)
    scenes = joined(relatives, [_consecutive_frames(layouts, in_time)])
    scenes = joined(scenes, (pairs[:2] for pairs in near_pairs(layouts, layouts, SCENE_RADIUS)))
    clips = joined(scenes, [_same_names(map(clip_of, names))])

    # Most data has many scenes, and ends here.
    for groups in (clips, scenes):
        held_out = _take_groups(groups, by_content, quota)
        is_a_whole_camera = is_recording and held_out.sum() > 2 * quota.total
        if 2 * held_out.sum() >= quota.total and not is_a_whole_camera:
            yield _Proposal(held_out, groups)

    # It is all one scene, or two.
    if is_recording:
        # Frames from all over a recording pass for copies, so only time can part them.
        yield _cut_recording(layouts, in_time, sightings.table(len(paths)), versions, quota)
        relatives = joined(alone, versions)
    else:
        # The names may have lost a recording's order, but each frame is still most like its neighbours.
        for groups in _neighbourhoods(relatives, images["detail"]):
            held_out = _take_groups(groups, by_content, quota)
            if 3 * held_out.sum() >= 2 * quota.total:
                yield _Proposal(held_out, groups)

    # Nothing else gives enough, so the last images are held out. Scoring leaves out those that repeat training images.
    for groups in (relatives, alone):
        yield _Proposal(_take_groups(groups, in_time[::-1], quota), groups)


def _same_names(names: Iterable[str]) -> RowPairs:
    """Pair each row with the first that has the same name."""
    keys = np.array([zlib.crc32(os.fsencode(name)) for name in names])
    return equal_pairs(keys, keys)


def _consecutive_frames(layouts: np.ndarray, in_time: np.ndarray) -> RowPairs:
    """Pair each image with the next in time, if that could be the next frame of a video."""
    follows = recordings.follows_on(layouts[in_time])
    return in_time[:-1][follows], in_time[1:][follows]


def _neighbourhoods(groups: np.ndarray, details: np.ndarray) -> list[np.ndarray]:
    """Return the groups once for each of ``NEIGHBOUR_RADII``, with those joined whose details come within it."""
    groups_by_radius = dict.fromkeys(NEIGHBOUR_RADII, groups)
    for first, second, bits_apart in near_pairs(details, details, max(NEIGHBOUR_RADII)):
        for radius in NEIGHBOUR_RADII:
            close = bits_apart < radius
            groups_by_radius[radius] = joined(groups_by_radius[radius], [(first[close], second[close])])
    return list(groups_by_radius.values())


def _cut_recording(
    layouts: np.ndarray, in_time: np.ndarray, shown: csr_array, versions: Sequence[RowPairs], quota: _Quota
) -> _Proposal:
    """Hold out a recording's last frames, or its first if that leaves more classes to train on."""

    def classes_left(proposal: _Proposal) -> int:
        return int(np.count_nonzero(shown[~proposal.held_out].sum(0)))

    ends = _hold_out_ends(layouts, in_time, shown, versions, quota)
    starts = _hold_out_ends(layouts, in_time[::-1], shown, versions, quota)
    return starts if classes_left(starts) > classes_left(ends) else ends


def _hold_out_ends(
    layouts: np.ndarray, in_time: np.ndarray, shown: csr_array, versions: Sequence[RowPairs], quota: _Quota
) -> _Proposal:
    """Hold out the end of each long take in one piece, and the last of the short takes whole.

    A take is long if it is over a third of the recording.
    """
    count = quota.total
    if count >= FEWEST_TO_CHOOSE_BY:
        count = max(count, FEWEST_TO_CHOOSE_BY + FRAMES_LOST_AT_A_CUT)
    share = count / len(in_time)

    # These arrays are in time order.
    takes = recordings.takes_of(layouts[in_time], shown[in_time])
    is_in_long_take = np.bincount(takes)[takes] > len(takes) / 3
    is_end = is_in_long_take & recordings.ends_of(takes, share) & ~quota.must_train[in_time]
    starts_a_take = np.diff(takes) != 0
    starts_or_leaves_an_end = np.diff(is_end)
    # An end is parted where its classes change, so that a class seen only there can go back to training.
    changes_class_in_an_end = is_end[1:] & (np.diff(quota.strata[in_time]) != 0)
    pieces = recordings.numbered_runs(starts_a_take | starts_or_leaves_an_end | changes_class_in_an_end)

    # From here on, they are in the order of the rows.
    by_row = np.argsort(in_time)
    groups = joined(pieces[by_row], versions)
    is_in_long_take = is_in_long_take[by_row]
    is_end = is_end[by_row]
    is_in_whole_end = ~np.isin(groups, groups[~is_end])
    sizes_of_short_takes = np.bincount(quota.strata, weights=~is_in_long_take)
    wanted = np.rint(share * sizes_of_short_takes).astype(int)
    quota_of_short_takes = _Quota(quota.strata, quota.must_train | is_in_long_take, wanted)
    is_in_held_take = _take_groups(groups, in_time[::-1], quota_of_short_takes)
    return _Proposal(is_in_whole_end | is_in_held_take, groups)


def _take_groups(groups: np.ndarray, order: np.ndarray, quota: _Quota) -> np.ndarray:
    """Take whole groups, in the ``order`` of their rows, until each stratum has about the wanted number of images.

    A group counts as of its first image's stratum. No stratum gives up more than half of its images.
    """
    is_free = ~np.isin(groups, groups[quota.must_train])
    free_rows = order[is_free[order]]
    strata_in: dict[int, list[int]] = defaultdict(list)  # the stratum of each image of each group
    for group, stratum in zip(groups[free_rows].tolist(), quota.strata[free_rows].tolist(), strict=True):
        strata_in[group].append(stratum)
    room = (np.bincount(quota.strata) // 2).tolist()
    missing = quota.wanted.tolist()
    taken: set[int] = set()

    def take_if_there_is_room(group: int) -> None:
        counts = Counter(strata_in[group])
        if all(count <= room[stratum] for stratum, count in counts.items()):
            taken.add(group)
            for stratum, count in counts.items():
                room[stratum] -= count
                missing[stratum] -= count

    for group, strata in strata_in.items():
        stratum = strata[0]
        if strata.count(stratum) <= missing[stratum]:
            take_if_there_is_room(group)
    # A stratum whose groups were all too large takes the smallest of them.
    for group in sorted(strata_in.keys() - taken, key=lambda group: len(strata_in[group])):
        stratum = strata_in[group][0]
        if 2 * missing[stratum] > quota.wanted[stratum]:
            take_if_there_is_room(group)
    return np.isin(groups, list(taken))
