"""COCO's matching of detections to objects, and its precision and recall.

pycocotools and its faster copies keep a record for each image, class and size, and all the overlaps of every image.
Here only the pairs that overlap enough are kept, so memory follows the boxes.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.results import Boxes

from ..tasks.uncertainty import blocks_of

OVERLAPS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
SIZES = np.array([(0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)])  # areas: all, small, medium and large
_PAIRS_AT_ONCE = 1 << 20


class Curves(NamedTuple):
    """NaN where a class has no object of a size."""

    precision: np.ndarray  # classes x sizes x overlaps, averaged over RECALLS
    recall: np.ndarray  # classes x limits x sizes, averaged over OVERLAPS
    without_blocks: np.ndarray  # classes x blocks of images: the AP of all sizes without that block


class _Pairs(NamedTuple):
    detection: np.ndarray
    truth: np.ndarray
    overlap: np.ndarray


def evaluate(truths: Sequence[np.ndarray], found: Sequence[Boxes], classes: int, limits: Sequence[int]) -> Curves:
    """Score each image's boxes against its truth, which is of ``BOX``.

    Recall is given for each of ``limits`` on an image's detections of one class, and precision for the last.
    """
    truth = np.concatenate(truths)
    boxes, scores, labels = (np.concatenate(column) for column in zip(*found, strict=True))
    truth_groups = truth["label"].astype(np.int64) * len(truths) + _image_numbers(truths)
    groups = labels.astype(np.int64) * len(truths) + _image_numbers([each.labels for each in found])

    order = np.lexsort((-scores, groups))
    ranks = _places_in_runs(groups[order])
    order, ranks = order[ranks < limits[-1]], ranks[ranks < limits[-1]]
    boxes, scores, labels, groups = boxes[order].astype(float), scores[order], labels[order], groups[order]

    counted = _in_sizes(truth["area"]) & ~truth["crowd"][:, None]
    pairs = _overlapping(boxes, groups, truth, truth_groups)
    right, excused = _match(pairs, groups, counted, truth["crowd"])
    wrong = ~right & ~excused & _in_sizes(_areas(boxes))[..., None]

    shape = len(SIZES), len(OVERLAPS)
    block_of = blocks_of(len(truths))
    block_count = block_of[-1] + 1
    shapes = shape, (len(limits), len(SIZES)), (block_count,)
    curves = Curves(*(np.full((classes, *each), np.nan) for each in shapes))
    by_block = np.zeros((classes, block_count))
    np.add.at(by_block, (truth["label"], block_of[truth_groups % len(truths)]), counted[:, 0])
    objects = np.stack([np.bincount(truth["label"], column, classes) for column in counted.T], 1)
    starts = np.searchsorted(labels, np.arange(classes + 1))
    for label, size in zip(*np.nonzero(objects), strict=True):
        rows = starts[label] + np.argsort(-scores[starts[label] : starts[label + 1]], kind="stable")
        hits, total = right[rows, size], objects[label, size]
        curves.precision[label, size] = _average_precisions(hits, wrong[rows, size], total)
        curves.recall[label, :, size] = [hits[ranks[rows] < limit].sum() / len(OVERLAPS) / total for limit in limits]
        if size == 0:
            blocks = block_of[groups[rows] % len(truths)]
            curves.without_blocks[label] = _without_each_block(hits, wrong[rows, 0], blocks, by_block[label])
    return curves


def _image_numbers(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.repeat(np.arange(len(parts)), [len(part) for part in parts])


def _places_in_runs(ordered: np.ndarray) -> np.ndarray:
    return np.arange(len(ordered)) - np.searchsorted(ordered, ordered)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _in_sizes(areas: np.ndarray) -> np.ndarray:
    return (areas[:, None] >= SIZES[:, 0]) & (areas[:, None] <= SIZES[:, 1])


def _overlapping(boxes: np.ndarray, groups: np.ndarray, truth: np.ndarray, truth_groups: np.ndarray) -> _Pairs:
    """The pairs of one image and class that could match. A crowd's overlap is the share of the detection in it."""
    by_group = np.argsort(truth_groups, kind="stable")
    first, last = (np.searchsorted(truth_groups[by_group], groups, side) for side in ("left", "right"))
    cuts = np.flatnonzero(np.diff(np.cumsum(last - first) // _PAIRS_AT_ONCE)) + 1
    parts = []
    for rows in np.split(np.arange(len(boxes)), cuts):
        detections = np.repeat(rows, (last - first)[rows])
        objects = by_group[first[detections] + _places_in_runs(detections)]
        own, true = boxes[detections], truth["box"][objects]
        shared = (np.minimum(own[:, 2:], true[:, 2:]) - np.maximum(own[:, :2], true[:, :2])).clip(0).prod(1)
        unions = _areas(own) + np.where(truth["crowd"][objects], 0, _areas(true) - shared)
        near = (shared > 0) & (shared >= OVERLAPS[0] * unions)
        parts.append((detections[near], objects[near], shared[near] / unions[near]))
    return _Pairs(*map(np.concatenate, zip(*parts, strict=True)))


def _match(pairs: _Pairs, groups: np.ndarray, counted: np.ndarray, crowd: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Detections x sizes x overlaps: which found an object that counts, and which found one that does not.

    A group's detections choose in order of score. Groups share no object, so all take their n-th turn together.
    """
    shape = len(SIZES), len(OVERLAPS)
    right, excused = np.zeros((2, len(groups), *shape), bool)
    taken = np.zeros((len(counted), *shape), bool)
    choosers, of_pair = np.unique(pairs.detection, return_inverse=True)
    turns = _places_in_runs(groups[choosers])[of_pair]
    order = np.lexsort((pairs.truth, pairs.overlap, pairs.detection, turns))  # so each prefers its last pair
    for turn in np.split(order, np.flatnonzero(np.diff(turns[order])) + 1) if len(order) else ():
        detections, objects, overlaps = (column[turn] for column in pairs)
        free = ~taken[objects] & (overlaps[:, None, None] >= OVERLAPS)
        merits = np.arange(1, len(turn) + 1, dtype=np.int32)[:, None] + np.int32(len(turn)) * counted[objects]
        starts = np.flatnonzero(np.diff(detections, prepend=-1))
        best = np.maximum.reduceat(merits[..., None] * free, starts)
        right[detections[starts]], excused[detections[starts]] = best > len(turn), (best > 0) & (best <= len(turn))
        _, sizes, levels = matched = np.nonzero(best)
        chosen = objects[(best[matched] - 1) % len(turn)]
        taken[chosen, sizes, levels] = ~crowd[chosen]
    return right, excused


def _average_precisions(right: np.ndarray, wrong: np.ndarray, objects: float) -> list[float]:
    """For each overlap, from detections in order of score."""
    averages = []
    for hits, misses in zip(right.T, wrong.T, strict=True):
        found = np.arange(1, hits.sum() + 1)
        precision = found / (found + misses.cumsum()[hits])
        best_from_here = np.append(np.maximum.accumulate(precision[::-1])[::-1], 0)
        averages.append(float(best_from_here[np.searchsorted(found / objects, RECALLS)].mean()))
    return averages


def _without_each_block(right: np.ndarray, wrong: np.ndarray, blocks: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """A class's AP without each block of images in turn, as the area under its curve. ``objects`` is by block."""
    count, areas = len(objects), np.zeros(len(objects))
    for hits, misses in zip(right.T, wrong.T, strict=True):
        hit_count = np.count_nonzero(hits)
        # Only the precision at each hit matters, so misses are counted by the hit that they come before.
        places = np.cumsum(hits)[misses] + blocks[misses] * (hit_count + 1)
        misses_in_block = np.bincount(places, minlength=count * (hit_count + 1)).reshape(count, -1)[:, :-1].cumsum(1)
        is_kept = blocks[hits] != np.arange(count)[:, None]
        found = is_kept.cumsum(1)
        precision = found / (found + misses_in_block.sum(0) - misses_in_block).clip(1)
        best_from_here = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        areas += (best_from_here * is_kept).sum(1)
    others = objects.sum() - objects
    return np.where(others > 0, areas / len(OVERLAPS) / others.clip(1), np.nan)
