"""How well a threshold on the cosine tells pairs of one identity from pairs of two, which are called impostors."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.results import ImpostorTail, fisher_z

FOLDS = 10
THRESHOLDS = np.arange(-1000, 1001) / 1000
MOST_MADE_PAIRS = 10_000  # of each kind
MOST_COMPARED = 4000  # at most this many images are each compared with all the others
CLEARLY_ONE = 6  # a pair this many standard deviations above the usual cosine is clearly of one identity
LEAST_ACCEPTED = 10  # a rate that lets fewer impostors through is too uncertain to measure

# Thresholds need this much data. From 20 of LFW's images, the one for 1 in 100,000 let in 40 times as many.
FEWEST_IMAGES = 150
FEWEST_IDENTITIES = 20


class Embedded(NamedTuple):
    """One image's embedding."""

    number: int  # the image's place among all the data's images
    identity: int
    vector: np.ndarray  # it has unit length


class Pairs(NamedTuple):
    """The pairs of images to score. Each array has an entry for each pair."""

    numbers: np.ndarray  # the numbers of its two images
    folds: np.ndarray
    same: np.ndarray  # whether the two are of one identity
    cosines: np.ndarray

    @classmethod
    def among(cls, images: Sequence[Embedded], listed: np.ndarray | None) -> "Pairs":
        """Pair up some images, and measure each pair's cosine.

        Args:
            images: The images, in any order.
            listed: A row for each pair, with its two images' numbers and its fold. A row is left out unless both of
                its images are here. If this is None, equally many pairs of each kind are made.
        """
        numbers, identities, vectors = _columns(images)
        if listed is None:
            indices, folds = _made_pairs(identities)
        else:
            has_both_images = np.isin(listed[:, :2], numbers).all(axis=1)
            listed = listed[has_both_images]
            indices = np.searchsorted(numbers, listed[:, :2])
            folds = listed[:, 2]
        first, second = indices.T
        return cls(
            numbers=numbers[indices],
            folds=folds,
            same=identities[first] == identities[second],
            cosines=(vectors[first] * vectors[second]).sum(axis=1),
        )

    @property
    def can_be_scored(self) -> bool:
        """Whether there are pairs of both kinds, and another fold to choose each fold's threshold on."""
        has_both_kinds = self.same.any() and not self.same.all()
        return bool(has_both_kinds and len(np.unique(self.folds)) > 1)

    def accepted(self) -> np.ndarray:
        """Return which pairs are taken for one identity.

        As LFW prescribes, each fold is judged at the threshold that is best on the other folds.
        """
        is_accepted = np.zeros(len(self.same), bool)
        for fold in np.unique(self.folds):
            in_fold = self.folds == fold
            threshold = _best_threshold(self.cosines[~in_fold], self.same[~in_fold])
            is_accepted[in_fold] = self.cosines[in_fold] > threshold
        return is_accepted


class Impostors(NamedTuple):
    """Every pair of images of two identities, the most alike first. Listed pairs are far too few to show a low rate."""

    cosines: np.ndarray
    identity_pairs: np.ndarray  # for each pair of images, a number that stands for its two identities
    image_count: int  # of the images that were compared
    identity_count: int

    @classmethod
    def among(cls, images: Sequence[Embedded], by_teacher: Sequence[Embedded] = ()) -> "Impostors":
        """Compare each image with every image of another identity. A large set is thinned first.

        Args:
            images: The images, in any order.
            by_teacher: A teacher's embeddings of the same images, if those are unlabelled. The pairs that are clearly
                of one identity to the teacher are then left out.
        """
        step = len(images) // MOST_COMPARED + 1
        _, identities, vectors = _columns(images)
        identities = identities[::step]
        vectors = vectors[::step]
        is_impostor = identities[:, None] < identities  # so each pair comes once
        if by_teacher:
            _, _, teacher_vectors = _columns(by_teacher)
            teacher_vectors = teacher_vectors[::step]
            teacher_cosines = (teacher_vectors @ teacher_vectors.T)[is_impostor]
            is_impostor[is_impostor] = _could_be_impostors(teacher_cosines)

        cosines = (vectors @ vectors.T)[is_impostor]
        first, second = np.nonzero(is_impostor)
        identity_pairs = identities[first] * (identities.max() + 1) + identities[second]
        order = np.argsort(-cosines)
        return cls(cosines[order], identity_pairs[order], len(identities), len(np.unique(identities)))

    def threshold_at(self, rate: float) -> float | None:
        """Return the cosine that a share of the impostors exceed, or None if they are too few to tell.

        Args:
            rate: That share, which is the false-accept rate.
        """
        accepted_count = int(rate * len(self.cosines))
        if accepted_count < LEAST_ACCEPTED:
            return None
        return float(self.cosines[accepted_count])

    def tail(self) -> ImpostorTail | None:
        """Fit the curve that gives thresholds for rates too low to measure. Return None if there is too little data.

        One person in two folders would account for all of the highest cosines. So the fit starts where several
        different pairs of identities have been seen, and goes through up to five rates, each thrice the last.
        """
        if self.image_count < FEWEST_IMAGES or self.identity_count < FEWEST_IDENTITIES:
            return None
        searched_count = min(len(self.cosines) // 8, 100_000)
        _, first_ranks = np.unique(self.identity_pairs[:searched_count], return_index=True)
        earliest_ranks = np.sort(first_ranks)[:LEAST_ACCEPTED]
        starting_rank = max([LEAST_ACCEPTED, *earliest_ranks])

        ranks = starting_rank * 3 ** np.arange(5)
        ranks = ranks[ranks < len(self.cosines) / 2]
        if len(ranks) < 2:
            return None
        rates = ranks / len(self.cosines)
        doubt_of_width = self.image_count**-0.5
        return ImpostorTail.through(rates, self.cosines[ranks], doubt_of_width)


def _could_be_impostors(cosines: np.ndarray) -> np.ndarray:
    """Return which cosines are not far above the usual one."""
    z_values = fisher_z(cosines)
    # The spread is measured below the median, where the pairs of one identity hardly change it.
    one_deviation_below, median = np.quantile(z_values, [NormalDist().cdf(-1), 0.5])
    deviation = median - one_deviation_below
    return z_values <= median + CLEARLY_ONE * deviation


def _columns(images: Sequence[Embedded]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the images' numbers, identities and vectors.

    They are sorted by number, so that nothing depends on how the images were shared among processes.
    """
    in_order = sorted(images, key=lambda image: image.number)
    numbers, identities, vectors = zip(*in_order, strict=True)
    return np.array(numbers), np.array(identities), np.array(vectors)


def _made_pairs(identities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Pair images with another of their identity, and with one of any other identity.

    Returns:
        The indices of each pair's two images, and each pair's fold. The pairs that start from one identity share a
        fold.
    """
    random = np.random.default_rng(0)
    image_count = len(identities)
    # Put the images in a run for each identity, shuffled within it. A "place" is an index into that order.
    order = np.lexsort([random.random(image_count), identities])
    sorted_identities = identities[order]
    run_starts = np.searchsorted(sorted_identities, sorted_identities, side="left")
    run_lengths = np.searchsorted(sorted_identities, sorted_identities, side="right") - run_starts

    next_is_same = np.diff(sorted_identities, append=-1) == 0
    has_strangers = run_lengths < image_count
    places = np.flatnonzero(next_is_same & has_strangers)
    places = random.permutation(places)[:MOST_MADE_PAIRS]
    # Going past the end of the run, and round to the start of the order, reaches every image of another identity.
    steps_to_stranger = random.integers(run_lengths[places], image_count)
    stranger_places = (run_starts[places] + steps_to_stranger) % image_count

    true_pairs = np.stack([places, places + 1], axis=1)
    impostor_pairs = np.stack([places, stranger_places], axis=1)
    indices = order[np.concatenate([true_pairs, impostor_pairs])]
    _, identity_ranks = np.unique(identities[indices[:, 0]], return_inverse=True)
    return indices, identity_ranks % FOLDS


def _best_threshold(cosines: np.ndarray, same: np.ndarray) -> float:
    """Return the threshold that gets most pairs right.

    Of equals, it is the lowest. Other ways to break the tie move LFW's figure by about a tenth of a point.
    """
    true_pairs_rejected = np.searchsorted(np.sort(cosines[same]), THRESHOLDS, side="right")
    impostors_rejected = np.searchsorted(np.sort(cosines[~same]), THRESHOLDS, side="right")
    return float(THRESHOLDS[np.argmax(impostors_rejected - true_pairs_rejected)])
