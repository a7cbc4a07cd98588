"""Which images are the same picture, and a checkpoint's record of the pictures that it was trained on."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.lib.recfunctions import require_fields
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from .fingerprints import PRINT, distances, near_pairs

WIDEST_RADIUS = 40  # bits of 256. Saving anew or resizing changes about 6, and unrelated photos differ in over 80
_SAME_TONE, _SAME_TINT, _SIBLING_TINT = 2, 2, 24  # how far each may differ
_SAMPLED = 1024
_NOBODY = np.zeros(1, np.uint64)


def radius_for(prints: np.ndarray) -> int:
    """How few bits apart two of these images must be to count as one.

    That is far fewer than is usual among them: all that a fixed camera sees is alike, yet is not one picture. And
    simple pictures such as letters shade into each other in every direction, where frames do so only in their order.
    """
    distinct = prints[np.sort(np.unique(prints["digest"], return_index=True)[1])]
    if len(distinct) < 2:
        return 0
    details = distinct["detail"]
    sample = details[:: len(details) // _SAMPLED + 1]
    apart = distances(sample[:, None], sample)
    radius = min(int(np.quantile(apart[np.triu_indices(len(sample), 1)], 0.25)) // 3, WIDEST_RADIUS)
    if (distances(details[:-1], details[1:]) < radius).mean() < 1 / 3:
        while ((apart >= radius) & (apart < 2 * radius)).any(1).mean() > 1 / 2:
            radius //= 2
    return radius


def repeat_pairs(prints: np.ndarray, known: np.ndarray, radius: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of rows of ``prints``, and rows of ``known`` that show the same picture."""

    def gap(field: str) -> np.ndarray:
        return np.abs(prints[field][rows].astype(np.int16) - known[field][others]).max(1)

    yield equal_pairs(prints["digest"], known["digest"])
    rows, others = version_pairs(prints, known)
    yield rows[sibling := gap("tint") <= _SIBLING_TINT], others[sibling]
    rows, others = equal_pairs(prints["origin"], known["origin"])  # under one name, less likeness will do
    trimmed = (distances(prints["detail"][rows], known["detail"][others]) < 2 * radius) & (
        gap("tint") <= 2 * _SAME_TINT
    )
    yield rows[trimmed], others[trimmed]
    for rows, others, apart in near_pairs(prints["detail"], known["detail"], radius):
        # A copy may have been brightened, but has not moved. A later frame has moved, but in the same light.
        unmoved, same_light, tints = 2 * apart < radius, gap("tone") <= _SAME_TONE, gap("tint")
        same = ((unmoved | same_light) & (tints <= _SAME_TINT)) | (unmoved & same_light & (tints <= 2 * _SAME_TINT))
        yield rows[same], others[same]


def version_pairs(prints: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of each whose names say that they are versions of one photo. Two plain files of one name need not be."""
    own, others = prints["origin"], known["origin"]
    pairs = equal_pairs(own | 1, others * (others & 1)), equal_pairs(own * (own & 1), others | 1)
    return np.concatenate([rows for rows, _ in pairs]), np.concatenate([rows for _, rows in pairs])


def joined(groups: np.ndarray, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    """Each row's group, once the groups of these pairs of rows have been merged."""
    for first, second in pairs:
        if (new := groups[first] != groups[second]).any():
            links = coo_array((new[new], (groups[first[new]], groups[second[new]])), (len(groups),) * 2)
            groups = connected_components(links, directed=False)[1][groups]
    return groups


def equal_pairs(keys: np.ndarray, known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of ``keys`` that are among ``known``, and the first row of each there. Zero matches nothing."""
    values, firsts = np.unique(known, return_index=True)
    rows = np.flatnonzero(np.isin(keys, values) & (keys != 0))
    return rows, firsts[np.searchsorted(values, keys[rows])]


class Seen(NamedTuple):
    """The fingerprints of all the images that a model has been trained on."""

    prints: np.ndarray = np.empty(0, PRINT)
    own: int = 0  # the first so many are its last run's; the others came with the weights that it started from
    radius: int = 0
    subjects: np.ndarray = np.empty(0, np.uint64)
    held_out: np.ndarray = np.empty(0, np.uint64)  # the digests of the training images that its last run validated on

    @classmethod
    def of(cls, images: np.ndarray, radius: int) -> "Seen":
        """The record of a run on ``images``, which are rows of a survey."""
        return cls(require_fields(images, PRINT), len(images), radius, np.setdiff1d(images["subject"], _NOBODY))

    def including(self, earlier: "Seen") -> "Seen":
        """This record, followed by the pictures of ``earlier`` that it lacks, with the wider of the two radii."""
        others = earlier.prints[~np.isin(earlier.prints["digest"], self.prints["digest"])]
        radius, subjects = max(self.radius, earlier.radius), np.union1d(self.subjects, earlier.subjects)
        return self._replace(prints=np.concatenate([self.prints, others]), radius=radius, subjects=subjects)

    def covers(self, images: np.ndarray) -> np.ndarray:
        """For each image, whether the model has seen that picture, or any picture of its subject."""
        covered, subjects = np.zeros(len(images), bool), images["subject"]
        for rows, _ in repeat_pairs(images, self.prints, self.radius):
            covered[rows] = True
        return covered | np.isin(subjects, np.setdiff1d(np.union1d(self.subjects, subjects[covered]), _NOBODY))

    def was_held_out(self, images: np.ndarray) -> np.ndarray:
        """For each image, whether the last run took it from its training split to validate on."""
        return np.isin(images["digest"], self.held_out)

    def stored(self) -> dict[str, object]:
        """Entries for a checkpoint's ``meta``."""
        arrays = dict(prints=self.prints, subjects=self.subjects, held_out=self.held_out)
        tensors = {name: torch.from_numpy(array.view(np.uint8)) for name, array in arrays.items()}
        return dict(seen=dict(tensors, own=self.own, radius=self.radius))

    @classmethod
    def load(cls, meta: Mapping[str, Mapping]) -> "Seen | None":
        """The record that ``stored`` left in a checkpoint's ``meta``, or None if there is none."""
        if not (stored := meta.get("seen")):
            return None
        subjects, held_out = (
            np.frombuffer(stored[name].numpy().tobytes() if name in stored else b"", np.uint64)
            for name in ("subjects", "held_out")
        )
        return cls(stored["prints"].numpy().view(PRINT), stored["own"], stored["radius"], subjects, held_out)
