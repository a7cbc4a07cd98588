"""This module tells which images are the same picture, and keeps a record of those that a model was trained on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.recfunctions import require_fields
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .fingerprints import PRINT, distances, near_pairs

WIDEST_RADIUS = 40  # bits of 256. Saving anew or resizing changes about 6, and unrelated photos differ in over 80
_SAME_TONE = 2  # how far the tones of one picture may differ
_SAME_TINT = 2
_CLOSE_TINT = 4  # where other evidence is strong
_VERSION_TINT = 24  # where the names say that one is an edit of the other
_SAMPLED = 1024
_NO_SUBJECT = np.zeros(1, np.uint64)

RowPairs = tuple[np.ndarray, np.ndarray]  # rows of one array, and the row of another that goes with each


def radius_for(prints: np.ndarray) -> int:
    """Return how few bits apart two of the images with these ``prints`` must be to count as one.

    That is far fewer than is usual among them: all that a fixed camera sees is alike, yet is not one picture.
    """
    _, first_rows = np.unique(prints["digest"], return_index=True)
    details = prints["detail"][np.sort(first_rows)]
    if len(details) < 2:
        return 0
    sample = details[:: len(details) // _SAMPLED + 1]
    bits_apart = distances(sample[:, None], sample)
    of_each_pair = bits_apart[np.triu_indices(len(sample), 1)]
    radius = min(int(np.quantile(of_each_pair, 0.25)) // 3, WIDEST_RADIUS)

    # Simple pictures such as letters shade into each other in every direction, where frames do so only in their order.
    # For the former, narrow the radius until most pictures have no other just outside it.
    is_close_to_next = distances(details[:-1], details[1:]) < radius
    if is_close_to_next.mean() < 1 / 3:
        while _share_with_a_near_miss(bits_apart, radius) > 1 / 2:
            radius //= 2
    return radius


def _share_with_a_near_miss(bits_apart: np.ndarray, radius: int) -> float:
    is_near_miss = (bits_apart >= radius) & (bits_apart < 2 * radius)
    return float(is_near_miss.any(axis=1).mean())


def repeat_pairs(prints: np.ndarray, known: np.ndarray, radius: int) -> Iterator[RowPairs]:
    """Yield batches of pairs of images that show the same picture.

    Args:
        prints: The fingerprints to look for. The first of each pair is a row of these.
        known: The fingerprints to look among. The second is a row of these.
        radius: Two sketches that differ in fewer bits than this may be of one picture.
    """

    def gap(field: str, rows: np.ndarray, known_rows: np.ndarray) -> np.ndarray:
        differences = prints[field][rows].astype(np.int16) - known[field][known_rows]
        return np.abs(differences).max(axis=1)

    yield equal_pairs(prints["digest"], known["digest"])

    rows, known_rows = version_pairs(prints, known)
    same = gap("tint", rows, known_rows) <= _VERSION_TINT
    yield rows[same], known_rows[same]

    # Under one name, less likeness will do.
    rows, known_rows = equal_pairs(prints["origin"], known["origin"])
    bits_apart = distances(prints["detail"][rows], known["detail"][known_rows])
    same = (bits_apart < 2 * radius) & (gap("tint", rows, known_rows) <= _CLOSE_TINT)
    yield rows[same], known_rows[same]

    for rows, known_rows, bits_apart in near_pairs(prints["detail"], known["detail"], radius):
        # A copy may have been brightened, but has not moved. A later frame has moved, but in the same light.
        is_unmoved = 2 * bits_apart < radius
        in_same_light = gap("tone", rows, known_rows) <= _SAME_TONE
        tint_gap = gap("tint", rows, known_rows)
        same = (is_unmoved | in_same_light) & (tint_gap <= _SAME_TINT)
        same |= is_unmoved & in_same_light & (tint_gap <= _CLOSE_TINT)
        yield rows[same], known_rows[same]


def version_pairs(prints: np.ndarray, known: np.ndarray) -> RowPairs:
    """Return the rows of ``prints`` and of ``known`` whose names say that they are versions of one photo.

    At least one of a pair has the name of an edit, since two plain files of one name need not be related.
    """
    origins = prints["origin"]
    known_origins = known["origin"]
    with_known_edit = equal_pairs(origins | 1, _edits_only(known_origins))
    of_an_edit = equal_pairs(_edits_only(origins), known_origins | 1)
    rows = np.concatenate([with_known_edit[0], of_an_edit[0]])
    known_rows = np.concatenate([with_known_edit[1], of_an_edit[1]])
    return rows, known_rows


def _edits_only(origins: np.ndarray) -> np.ndarray:
    """Keep the origins of edited versions, which are odd. The others become zero, which matches nothing."""
    return np.where(origins & 1, origins, 0)


def joined(groups: np.ndarray, pairs: Iterable[RowPairs]) -> np.ndarray:
    """Return each row's group, once the groups of some pairs of rows have been merged.

    Args:
        groups: The number of each row's group so far.
        pairs: Batches of rows that belong together.
    """
    for first, second in pairs:
        are_apart = groups[first] != groups[second]
        if not are_apart.any():
            continue
        ends = (groups[first[are_apart]], groups[second[are_apart]])
        links = coo_array((np.ones(len(ends[0]), bool), ends), shape=(len(groups), len(groups)))
        _, merged = connected_components(links, directed=False)
        groups = merged[groups]
    return groups


def equal_pairs(keys: np.ndarray, known: np.ndarray) -> RowPairs:
    """Return the rows of ``keys`` that are among ``known``, and the first row of each there. Zero matches nothing."""
    values, first_rows = np.unique(known, return_index=True)
    rows = np.flatnonzero(np.isin(keys, values) & (keys != 0))
    return rows, first_rows[np.searchsorted(values, keys[rows])]


class Seen(NamedTuple):
    """This record holds the fingerprints of all the images that a model has been trained on."""

    prints: np.ndarray = np.empty(0, PRINT)
    own: int = 0  # the first so many are its last run's; the others came with the weights that it started from
    radius: int = 0  # within which a sketch repeats one of these
    subjects: np.ndarray = np.empty(0, np.uint64)  # such as the people that an embedder was trained on
    held_out: np.ndarray = np.empty(0, np.uint64)  # the digests of the training images that its last run validated on

    @classmethod
    def of(cls, images: np.ndarray, radius: int) -> "Seen":
        """Return the record of one run.

        Args:
            images: The rows of a survey for the images that it trains on.
            radius: What ``radius_for`` gives for its data.
        """
        subjects = np.setdiff1d(images["subject"], _NO_SUBJECT)
        return cls(require_fields(images, PRINT), len(images), radius, subjects)

    def including(self, earlier: "Seen") -> "Seen":
        """Return this record followed by the pictures of ``earlier`` that it lacks, with the wider of the radii."""
        is_new = ~np.isin(earlier.prints["digest"], self.prints["digest"])
        return self._replace(
            prints=np.concatenate([self.prints, earlier.prints[is_new]]),
            radius=max(self.radius, earlier.radius),
            subjects=np.union1d(self.subjects, earlier.subjects),
        )

    def covers(self, images: np.ndarray) -> np.ndarray:
        """Return whether the model has seen each of the surveyed ``images``, or any picture of its subject."""
        is_repeat = np.zeros(len(images), bool)
        for rows, _ in repeat_pairs(images, self.prints, self.radius):
            is_repeat[rows] = True
        subjects = images["subject"]
        seen_subjects = np.union1d(self.subjects, subjects[is_repeat])
        seen_subjects = np.setdiff1d(seen_subjects, _NO_SUBJECT)
        return is_repeat | np.isin(subjects, seen_subjects)

    def was_held_out(self, images: np.ndarray) -> np.ndarray:
        """Return whether the last run took each of the surveyed ``images`` from its training split to validate on."""
        return np.isin(images["digest"], self.held_out)

    def stored(self) -> dict[str, object]:
        """Return the entries that keep this record in a checkpoint's ``meta``."""
        arrays = dict(prints=self.prints, subjects=self.subjects, held_out=self.held_out)
        tensors = {name: torch.from_numpy(array.view(np.uint8)) for name, array in arrays.items()}
        return dict(seen=dict(tensors, own=self.own, radius=self.radius))

    @classmethod
    def load(cls, meta: Mapping[str, Mapping]) -> "Seen | None":
        """Return the record that ``stored`` left in a checkpoint's ``meta``, or None if there is none."""
        stored = meta.get("seen")
        if not stored:
            return None

        def numbers(name: str) -> np.ndarray:
            content = stored[name].numpy().tobytes() if name in stored else b""  # older checkpoints lack these
            return np.frombuffer(content, np.uint64)

        prints = stored["prints"].numpy().view(PRINT)
        return cls(prints, stored["own"], stored["radius"], numbers("subjects"), numbers("held_out"))
