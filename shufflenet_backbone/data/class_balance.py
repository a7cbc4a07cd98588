"""This module mends a split so that each class has images to be learnt from, and images to be scored on."""

import numpy as np
from scipy.sparse import csr_array


def with_each_class_on_both_sides(
    held_out: np.ndarray,
    groups: np.ndarray,
    images: np.ndarray,
    labels: np.ndarray,
    must_train: np.ndarray,
    scored: np.ndarray,
    largest_group: int,
) -> np.ndarray:
    """Move whole groups until every class can be learnt, and every class that can spare a group can be scored.

    Args:
        held_out: Whether each image is held out so far.
        groups: The number of each image's group.
        images: The image of each label in the data.
        labels: The class of each of those labels.
        must_train: Whether each image has to stay in training.
        scored: The classes that other validation images show already.
        largest_group: The most images that may be held out at once for the sake of one class.

    Returns:
        Whether each image is held out now.
    """
    if not len(labels):
        return held_out
    image_count = len(groups)  # there are at most as many groups
    class_count = max(labels.max(), scored.max(initial=0)) + 1
    marks = np.ones(len(labels), bool)
    classes_by_group = csr_array((marks, (groups[images], labels)), (image_count, class_count))
    groups_by_class = csr_array(classes_by_group.T)

    # These are for each group.
    sizes = np.bincount(groups, minlength=image_count)
    is_held = np.bincount(groups, weights=held_out, minlength=image_count) > 0
    is_pinned = np.bincount(groups, weights=must_train, minlength=image_count) > 0
    # These count, for each class, the groups that show it.
    training_groups = groups_by_class @ (~is_held).astype(int)
    validation_groups = groups_by_class @ is_held.astype(int)
    validation_groups[scored] += 1

    def smallest_groups_with(label: int) -> list[int]:
        return sorted(_columns_in(groups_by_class, label), key=lambda group: sizes[group])

    def move(group: int, to_validation: bool) -> None:
        is_held[group] = to_validation
        classes = _columns_in(classes_by_group, group)
        change = 1 if to_validation else -1
        validation_groups[classes] += change
        training_groups[classes] -= change

    for label in np.flatnonzero(training_groups == 0).tolist():
        candidates = smallest_groups_with(label)
        if candidates and not training_groups[label]:  # a group that moved for another class may have brought it
            move(candidates[0], to_validation=False)

    room = image_count // 2 - sizes[is_held].sum()
    for label in np.flatnonzero(validation_groups == 0).tolist():
        for group in smallest_groups_with(label):
            if validation_groups[label]:
                break
            leaves_every_class = (training_groups[_columns_in(classes_by_group, group)] > 1).all()
            if leaves_every_class and not is_pinned[group] and sizes[group] <= min(largest_group, room):
                move(group, to_validation=True)
                room -= sizes[group]
    return is_held[groups]


def _columns_in(table: csr_array, row: int) -> np.ndarray:
    """Return the columns in which a row of a sparse table has an entry."""
    return table.indices[table.indptr[row] : table.indptr[row + 1]]
