"""COCO's matching of detections to objects, and its precision and recall.

pycocotools and its faster copies keep a record for each image, class and size, and all the overlaps of every image.
Here only the pairs that overlap enough are kept, so memory grows with the number of boxes.

A "group" is the detections, or the objects, of one class in one image. Only those of one group can match. A "block" is
a run of neighbouring images, which the standard error leaves out in turn.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.results import Boxes

from ..tasks.uncertainty import blocks_of

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALLS = np.linspace(0, 1, 101)
SIZES = np.array([(0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10)])  # ranges of area: all, small, medium, large
ALL_SIZES = 0  # the index of the first of those
_PAIRS_AT_ONCE = 1 << 20


class Curves(NamedTuple):
    """Each class's precision and recall. An entry is NaN where the class has no object of that size."""

    precision: np.ndarray  # classes x sizes x IoU thresholds, averaged over RECALLS
    recall: np.ndarray  # classes x limits x sizes, averaged over IOU_THRESHOLDS
    without_blocks: np.ndarray  # classes x blocks: the AP of all sizes, without that block's images


class _Detections(NamedTuple):
    """The detections of all the images, sorted by class, then by image, and then with the surest first."""

    boxes: np.ndarray
    scores: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    ranks: np.ndarray  # each one's place in its group


class _Pairs(NamedTuple):
    """The pairs that overlap enough to match. Each array has an entry for each pair."""

    detections: np.ndarray  # the index of the detection
    objects: np.ndarray  # the index of the object or crowd
    ious: np.ndarray


def evaluate(
    truths: Sequence[np.ndarray], predictions: Sequence[Boxes], class_count: int, limits: Sequence[int]
) -> Curves:
    """Score each image's detections against its truth.

    Args:
        truths: Each image's objects and crowds, as rows of ``BOX``.
        predictions: Each image's detections.
        class_count: The number of classes.
        limits: Rising limits on the detections of one class in an image. Recall is given for each of them, and
            precision for the last.
    """
    image_count = len(truths)
    truth = np.concatenate(truths)
    image_of_object = _image_indices(truths)
    truth_groups = _groups(truth["label"], image_of_object, image_count)
    detections = _ranked_detections(predictions, limits[-1])

    is_counted = _in_sizes(truth["area"]) & ~truth["crowd"][:, None]  # objects x sizes
    pairs = _overlapping_pairs(detections, truth, truth_groups)
    is_right, is_excused = _match(pairs, detections.groups, is_counted, truth["crowd"])
    is_of_size = _in_sizes(_areas(detections.boxes))
    is_wrong = ~is_right & ~is_excused & is_of_size[..., None]

    block_of_image = blocks_of(image_count)
    block_count = block_of_image[-1] + 1
    objects_by_block = np.zeros((class_count, block_count))
    np.add.at(objects_by_block, (truth["label"], block_of_image[image_of_object]), is_counted[:, ALL_SIZES])
    objects_by_size = np.stack([np.bincount(truth["label"], of_size, class_count) for of_size in is_counted.T], axis=1)

    curves = Curves(
        precision=np.full((class_count, len(SIZES), len(IOU_THRESHOLDS)), np.nan),
        recall=np.full((class_count, len(limits), len(SIZES)), np.nan),
        without_blocks=np.full((class_count, block_count), np.nan),
    )
    class_starts = np.searchsorted(detections.labels, np.arange(class_count + 1))
    for label, size in np.argwhere(objects_by_size):
        start, end = class_starts[label : label + 2]
        surest_first = start + np.argsort(-detections.scores[start:end], kind="stable")
        hits = is_right[surest_first, size]
        false_alarms = is_wrong[surest_first, size]
        object_count = objects_by_size[label, size]

        curves.precision[label, size] = _average_precisions(hits, false_alarms, object_count)
        for limit_index, limit in enumerate(limits):
            hit_count = hits[detections.ranks[surest_first] < limit].sum()
            curves.recall[label, limit_index, size] = hit_count / len(IOU_THRESHOLDS) / object_count
        if size == ALL_SIZES:
            blocks = block_of_image[detections.groups[surest_first] % image_count]
            curves.without_blocks[label] = _without_each_block(hits, false_alarms, blocks, objects_by_block[label])
    return curves


def _ranked_detections(predictions: Sequence[Boxes], limit: int) -> _Detections:
    """Gather the images' detections, and keep the surest ``limit`` of each group."""
    boxes = np.concatenate([image.boxes for image in predictions])
    scores = np.concatenate([image.scores for image in predictions])
    labels = np.concatenate([image.labels for image in predictions])
    image_indices = _image_indices([image.labels for image in predictions])
    groups = _groups(labels, image_indices, len(predictions))

    order = np.lexsort((-scores, groups))
    ranks = _places_in_runs(groups[order])
    is_kept = ranks < limit
    order = order[is_kept]
    return _Detections(boxes[order].astype(float), scores[order], labels[order], groups[order], ranks[is_kept])


def _groups(labels: np.ndarray, image_indices: np.ndarray, image_count: int) -> np.ndarray:
    """Number the groups so that they sort by class first. A number modulo ``image_count`` is the image's index."""
    return labels.astype(np.int64) * image_count + image_indices


def _image_indices(rows_of_images: Sequence[np.ndarray]) -> np.ndarray:
    """Return the index of the image that each row came from, once the rows are concatenated."""
    row_counts = [len(rows) for rows in rows_of_images]
    return np.repeat(np.arange(len(rows_of_images)), row_counts)


def _places_in_runs(sorted_values: np.ndarray) -> np.ndarray:
    """Return each value's place among its equals. For example, 4 4 4 7 9 9 gives 0 1 2 0 0 1."""
    return np.arange(len(sorted_values)) - np.searchsorted(sorted_values, sorted_values)


def _areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def _in_sizes(areas: np.ndarray) -> np.ndarray:
    """Return whether each area is in each range of ``SIZES``, as areas x sizes."""
    return (areas[:, None] >= SIZES[:, 0]) & (areas[:, None] <= SIZES[:, 1])


def _overlapping_pairs(detections: _Detections, truth: np.ndarray, truth_groups: np.ndarray) -> _Pairs:
    """Find the pairs of one group that could match. The IoU with a crowd is the share of the detection inside it."""
    truth_order = np.argsort(truth_groups, kind="stable")
    sorted_groups = truth_groups[truth_order]
    group_starts = np.searchsorted(sorted_groups, detections.groups, side="left")
    group_ends = np.searchsorted(sorted_groups, detections.groups, side="right")
    pair_counts = group_ends - group_starts  # for each detection
    chunk_of_detection = np.cumsum(pair_counts) // _PAIRS_AT_ONCE

    chunks = []
    for rows in _split_by(np.arange(len(pair_counts)), chunk_of_detection):
        detection_rows = np.repeat(rows, pair_counts[rows])
        object_rows = truth_order[group_starts[detection_rows] + _places_in_runs(detection_rows)]
        boxes = detections.boxes[detection_rows]
        true_boxes = truth["box"][object_rows]
        shared_sides = np.minimum(boxes[:, 2:], true_boxes[:, 2:]) - np.maximum(boxes[:, :2], true_boxes[:, :2])
        intersections = shared_sides.clip(min=0).prod(axis=1)
        unions = _areas(boxes) + np.where(truth["crowd"][object_rows], 0, _areas(true_boxes) - intersections)
        is_near = (intersections > 0) & (intersections >= IOU_THRESHOLDS[0] * unions)
        chunks.append(_Pairs(detection_rows[is_near], object_rows[is_near], intersections[is_near] / unions[is_near]))
    return _Pairs(
        detections=np.concatenate([chunk.detections for chunk in chunks]),
        objects=np.concatenate([chunk.objects for chunk in chunks]),
        ious=np.concatenate([chunk.ious for chunk in chunks]),
    )


def _split_by(values: np.ndarray, keys: np.ndarray) -> list[np.ndarray]:
    """Split the values wherever their key changes."""
    return np.split(values, np.flatnonzero(np.diff(keys)) + 1)


def _match(
    pairs: _Pairs, groups: np.ndarray, is_counted: np.ndarray, is_crowd: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Let each detection take its best free object, separately for each size and IoU threshold.

    A group's detections choose in turn, the surest first. Groups share no object, so all of them take a turn together.

    Args:
        pairs: The pairs that could match.
        groups: The group of each detection.
        is_counted: Whether each object counts for each size. A crowd counts for none.
        is_crowd: Whether each object is a crowd, which any number of detections may take.

    Returns:
        Two arrays of detections x sizes x IoU thresholds. The first says which detections took an object that counts.
        The second says which took one that does not, and so are neither right nor wrong.
    """
    is_right = np.zeros((len(groups), len(SIZES), len(IOU_THRESHOLDS)), bool)
    is_excused = np.zeros(is_right.shape, bool)
    if not len(pairs.ious):
        return is_right, is_excused
    is_taken = np.zeros((len(is_counted), len(SIZES), len(IOU_THRESHOLDS)), bool)

    choosers, chooser_of_pair = np.unique(pairs.detections, return_inverse=True)
    turns = _places_in_runs(groups[choosers])[chooser_of_pair]
    order = np.lexsort((pairs.objects, pairs.ious, pairs.detections, turns))  # a detection's best pair comes last
    for rows in _split_by(order, turns[order]):
        detections = pairs.detections[rows]
        objects = pairs.objects[rows]
        pair_count = len(rows)
        is_available = ~is_taken[objects] & (pairs.ious[rows, None, None] >= IOU_THRESHOLDS)

        # A pair's merit is its place in the order, from 1. If its object counts, a bonus puts it above all that do not.
        places = np.arange(1, pair_count + 1, dtype=np.int32)
        merits = places[:, None] + np.int32(pair_count) * is_counted[objects]
        first_pairs = np.flatnonzero(np.diff(detections, prepend=-1))
        best_merits = np.maximum.reduceat(merits[..., None] * is_available, first_pairs)
        is_right[detections[first_pairs]] = best_merits > pair_count
        is_excused[detections[first_pairs]] = (best_merits > 0) & (best_merits <= pair_count)

        matches = np.nonzero(best_merits)
        _, sizes, thresholds = matches
        chosen_pairs = (best_merits[matches] - 1) % pair_count
        chosen_objects = objects[chosen_pairs]
        is_taken[chosen_objects, sizes, thresholds] = ~is_crowd[chosen_objects]
    return is_right, is_excused


def _average_precisions(hits: np.ndarray, false_alarms: np.ndarray, object_count: float) -> list[float]:
    """Return a class's AP at each IoU threshold. Both arrays are detections x thresholds, with the surest first."""
    averages = []
    for is_hit, is_false_alarm in zip(hits.T, false_alarms.T, strict=True):
        hits_so_far = np.arange(1, is_hit.sum() + 1)
        false_alarms_so_far = is_false_alarm.cumsum()[is_hit]
        precisions = hits_so_far / (hits_so_far + false_alarms_so_far)
        envelope = np.append(_best_from_here_on(precisions), 0)  # the 0 is for recalls that are never reached
        recalls = hits_so_far / object_count
        averages.append(float(envelope[np.searchsorted(recalls, RECALLS)].mean()))
    return averages


def _without_each_block(
    hits: np.ndarray, false_alarms: np.ndarray, blocks: np.ndarray, objects_by_block: np.ndarray
) -> np.ndarray:
    """Return a class's AP without each block of images in turn, as the area under its curve.

    Args:
        hits: Whether each detection is right at each IoU threshold, with the surest detection first.
        false_alarms: Whether it is wrong, likewise.
        blocks: The block of each detection.
        objects_by_block: The number of the class's objects in each block.
    """
    block_count = len(objects_by_block)
    precision_sums = np.zeros(block_count)
    for is_hit, is_false_alarm in zip(hits.T, false_alarms.T, strict=True):
        # Only the precision at each hit matters, so false alarms are tallied by the hit that they come before. One
        # more column takes those after the last hit. The tables that follow are blocks x hits.
        column_count = np.count_nonzero(is_hit) + 1
        next_hits = np.cumsum(is_hit)[is_false_alarm]
        tallies = np.bincount(blocks[is_false_alarm] * column_count + next_hits, minlength=block_count * column_count)
        false_alarms_in_block = tallies.reshape(block_count, column_count)[:, :-1].cumsum(axis=1)
        false_alarms_elsewhere = false_alarms_in_block.sum(axis=0) - false_alarms_in_block

        is_elsewhere = blocks[is_hit] != np.arange(block_count)[:, None]
        hits_elsewhere = is_elsewhere.cumsum(axis=1)
        precisions = hits_elsewhere / (hits_elsewhere + false_alarms_elsewhere).clip(min=1)
        precision_sums += (_best_from_here_on(precisions) * is_elsewhere).sum(axis=1)
    objects_elsewhere = objects_by_block.sum() - objects_by_block
    averages = precision_sums / len(IOU_THRESHOLDS) / objects_elsewhere.clip(min=1)
    return np.where(objects_elsewhere > 0, averages, np.nan)


def _best_from_here_on(precisions: np.ndarray) -> np.ndarray:
    """Replace each precision with the highest at or after it, along the last axis."""
    return np.maximum.accumulate(precisions[..., ::-1], axis=-1)[..., ::-1]
