"""How well a threshold on the cosine tells pairs of one identity from pairs of two."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.results import ImpostorTail, fisher_z

FOLDS = 10
THRESHOLDS = np.arange(-1000, 1001) / 1000
MOST_MADE_PAIRS = 10_000  # of each kind
MOST_COMPARED = 4000  # images that are each compared with all the others
CLEARLY_ONE = 6  # deviations above the usual cosine of two images
# Thresholds need this many. From 20 of LFW's images, the one for 1 in 100,000 let in 40 times as many.
FEWEST_IMAGES, FEWEST_IDENTITIES = 150, 20
LEAST_ACCEPTED = 10  # a rate that lets fewer impostors through is too uncertain to measure


class Embedded(NamedTuple):
    """One image."""

    number: int
    identity: int
    vector: np.ndarray


class Pairs(NamedTuple):
    """Each array has an entry for each pair."""

    numbers: np.ndarray  # of its two images
    folds: np.ndarray
    same: np.ndarray
    cosines: np.ndarray

    @classmethod
    def among(cls, images: Sequence[Embedded], listed: np.ndarray | None) -> "Pairs":
        """The ``listed`` rows of two numbers and a fold, where both images are here. With none, it makes its own."""
        numbers, identities, vectors = _columns(images)
        if listed is None:
            rows, folds = _made_pairs(identities)
        else:
            listed = listed[np.isin(listed[:, :2], numbers).all(1)]
            rows, folds = np.searchsorted(numbers, listed[:, :2]), listed[:, 2]
        first, second = rows.T
        return cls(
            numbers[rows], folds, identities[first] == identities[second], (vectors[first] * vectors[second]).sum(1)
        )

    @property
    def can_be_scored(self) -> bool:
        """Whether there are both kinds, and another fold to choose each fold's threshold on."""
        return len(set(self.same.tolist())) == 2 and len(set(self.folds.tolist())) > 1

    def accepted(self) -> np.ndarray:
        """Which are taken for one identity, at the threshold that is best on the other folds, as LFW prescribes."""
        accepted = np.zeros(len(self.same), bool)
        for own in (self.folds == fold for fold in np.unique(self.folds)):
            accepted[own] = self.cosines[own] > _best_threshold(self.cosines[~own], self.same[~own])
        return accepted


class Impostors(NamedTuple):
    """All pairs of two identities, the most alike first. Listed pairs are far too few to show a low rate."""

    cosines: np.ndarray
    rivals: np.ndarray  # a number for each one's two identities
    images: int  # that they were made from
    identities: int

    @classmethod
    def among(cls, images: Sequence[Embedded], by_teacher: Sequence[Embedded] = ()) -> "Impostors":
        """For unlabelled images, give a teacher's embeddings too. Pairs that are clearly one to it are left out."""
        step = len(images) // MOST_COMPARED + 1
        _, identities, vectors = (column[::step] for column in _columns(images))
        differing = identities[:, None] < identities
        if by_teacher:
            taught = _columns(by_teacher)[2][::step]
            heights = fisher_z((taught @ taught.T)[differing])
            low, middle = np.quantile(heights, [NormalDist().cdf(-1), 0.5])  # which true pairs hardly move
            differing[differing] = heights <= middle + CLEARLY_ONE * (middle - low)
        first, second = np.nonzero(differing)
        order = np.argsort(-(cosines := (vectors @ vectors.T)[differing]))
        rivals = identities[first] * (identities.max() + 1) + identities[second]
        return cls(cosines[order], rivals[order], len(identities), len(np.unique(identities)))

    def threshold_at(self, rate: float) -> float | None:
        """The cosine that this share of them exceed, if they are enough to tell."""
        count = int(rate * len(self.cosines))
        return float(self.cosines[count]) if count >= LEAST_ACCEPTED else None

    def tail(self) -> ImpostorTail | None:
        """Fitted to the rarest rates that several rivals show. One person in two folders would be all of the rarest."""
        if self.images < FEWEST_IMAGES or self.identities < FEWEST_IDENTITIES:
            return None
        firsts = np.sort(np.unique(self.rivals[: len(self.rivals) // 8][:100_000], return_index=True)[1])
        counts = max([LEAST_ACCEPTED, *firsts[:LEAST_ACCEPTED]]) * 3 ** np.arange(5)
        counts = counts[counts < len(self.cosines) / 2]
        doubt = self.images**-0.5  # of the tail's width
        return (
            ImpostorTail.through(counts / len(self.cosines), self.cosines[counts], doubt) if len(counts) > 1 else None
        )


def _columns(images: Sequence[Embedded]) -> tuple[np.ndarray, ...]:
    """In the order of their numbers, so that nothing depends on how they were shared among processes."""
    return tuple(map(np.array, zip(*sorted(images, key=lambda image: image.number), strict=True)))


def _made_pairs(identities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each image with another of its identity, and with one of any other. An identity's own pairs share a fold."""
    random = np.random.default_rng(0)
    order = np.lexsort([random.random(len(identities)), identities])
    starts, sizes = (np.searchsorted(identities[order], identities[order], side) for side in ("left", "right"))
    sizes = sizes - starts
    places = np.flatnonzero((np.diff(identities[order], append=-1) == 0) & (sizes < len(order)))
    places = random.permutation(places)[:MOST_MADE_PAIRS]
    others = (starts[places] + random.integers(sizes[places], len(order))) % len(order)
    rows = order[np.concatenate([[places, places + 1], [places, others]], 1)].T
    return rows, np.unique(identities[rows[:, 0]], return_inverse=True)[1] % FOLDS


def _best_threshold(cosines: np.ndarray, same: np.ndarray) -> float:
    """The lowest of the best. Other ways to break the tie move LFW's figure by about a tenth of a point."""
    rejected_same, rejected_others = (
        np.searchsorted(np.sort(cosines[kind]), THRESHOLDS, "right") for kind in (same, ~same)
    )
    return float(THRESHOLDS[np.argmax(rejected_others - rejected_same)])
