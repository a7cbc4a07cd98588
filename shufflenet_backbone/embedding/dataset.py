"""Images that each show one identity."""

import hashlib
import os
from contextlib import suppress
from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from ..classification.layouts import Labelled, Layout
from ..data.dataset import LabelledImages, pack_paths
from ..data.folders import NoSuchSplit, match_key
from ..data.hold_out import HOLD_OUT_EVERY, Sightings
from ..data.problems import Problems
from ..data.repeats import Seen
from ..data.tree import Tree, by_folder, name_of
from ..errors import FileError
from .pair_lists import pairs_file, read_pairs
from .verification import FEWEST_IDENTITIES, FEWEST_IMAGES

MOST_HELD_OUT = 1000  # identities. More would cost training, and tell no more
_MANY_IDENTITIES, _FEW_IMAGES = 100, 10  # folders like that are unlikely to be classes


@DATASETS.register_module()
class IdentityFolders(LabelledImages):
    """A folder for each identity, or unlabelled images. Those that a ``pairs.txt`` names are the validation split.

    It has no ``classes``. An identity is only a digest of its name, so no name reaches a config or a checkpoint.
    """

    LAYOUTS = "a folder for each identity"

    def __init__(self, **common: Any) -> None:
        self.labels, self.numbers, self.image_total = np.empty(0, int), np.empty(0, int), 0
        super().__init__(**common)

    @classmethod
    def format_in(cls, tree: Tree) -> str | None:
        folders = by_folder(tree.images)
        sizes = list(map(len, folders.values()))
        many_and_small = len(sizes) >= _MANY_IDENTITIES and np.median(sizes) <= _FEW_IMAGES
        named_once = len(set(map(name_of, folders))) == len(folders)  # splits repeat their classes
        likely = pairs_file(tree) or (many_and_small and named_once)
        return "a folder for each identity" if likely and Layout(tree).title() else None

    def read(self, tree: Tree) -> None:
        layout, number_of = Layout(tree), {image: number for number, image in enumerate(sorted(tree.images))}
        if self.split != "test" and (file := pairs_file(tree)):
            found, pairs = self._by_pairs(layout, file)
            if self.split == "val":
                self._metainfo["pairs"] = np.array([(number_of[a], number_of[b], fold) for a, b, fold in pairs])
        else:
            found = _images_of(layout, self.split, self.problems)
        usable = self.take_images(list(found.class_of), found.unsplit)
        self.images["subject"] = [_digest(name) for name in found.class_of.values()]
        self.classes, self.label_files, self.image_total = [], pack_paths(found.files), len(number_of)
        self.numbers = np.array([number_of.get(image, -1) for image in found.class_of], int)
        self.keep(np.flatnonzero(usable))

    def _by_pairs(self, layout: Layout, file: str) -> tuple[Labelled, list[tuple[str, str, int]]]:
        everyone: dict[str, str] = {}
        for split in ("train", "val", "test"):
            with suppress(NoSuchSplit):
                everyone |= _images_of(layout, split, Problems()).class_of
        pairs = read_pairs(file, everyone)
        paired = {image: everyone[image] for pair in pairs for image in pair[:2]}
        if self.split == "val":
            return Labelled(self.root.as_posix(), dict(sorted(paired.items())), False, [file]), pairs
        found, scored = _images_of(layout, "train", self.problems), set(paired.values())
        if not (others := {image: name for image, name in found.class_of.items() if name not in scored}):
            raise FileError(file, "names every identity, which leaves none to train on; shorten it, or --ignore it")
        return Labelled(found.folder, others, False, found.files), pairs

    def labels_of(self, index: int) -> dict[str, object]:
        """``number`` is the image's place among all ``image_total`` under the root, sorted by path."""
        return dict(label=int(self.labels[index]), number=int(self.numbers[index]), image_total=self.image_total)

    def counts(self) -> np.ndarray:
        return np.zeros(0, int)

    @property
    def identity_count(self) -> int:
        """0 for unlabelled images."""
        return int(self.labels.max(initial=-1) + 1) * bool(self.images["subject"].any())

    def amounts(self, counted: str) -> dict[str, int]:
        return {"images": len(self), counted: self.identity_count}

    def is_labelled(self) -> bool:
        """Whether some images show the same identity, and some do not."""
        return 1 < self.identity_count < len(self)

    def sightings(self) -> Sightings:
        return Sightings(np.zeros(0, int), np.zeros(0, int))

    def extend(self, other: "IdentityFolders") -> None:
        super().extend(other)
        self.numbers = np.concatenate([self.numbers, other.numbers])
        self.keep(np.arange(len(self)))  # which numbers the identities

    def shortcoming_of(self, val: LabelledImages) -> str | None:
        assert isinstance(val, IdentityFolders)
        can_give_thresholds = len(val) >= FEWEST_IMAGES and val.identity_count >= FEWEST_IDENTITIES
        has_enough = len(self) + len(val) >= 2 * FEWEST_IMAGES and self.identity_count >= 2 * FEWEST_IDENTITIES
        if has_enough and val.identity_count and not can_give_thresholds:
            return f"has only {len(val):,} validation images, of {val.identity_count:,} identities"
        return None

    def hold_out(self, seen: Seen, radius: int, given: LabelledImages | None = None) -> np.ndarray:
        """Whole identities, in the order of their digests, which adding others seldom changes."""
        if not self.identity_count:
            return super().hold_out(seen, radius, given)
        sizes, trained_on = np.bincount(self.labels), np.bincount(self.labels, seen.covers(self.images)) > 0
        chosen = np.zeros(len(sizes), bool)
        for kind, least in ((sizes > 1, 2), (sizes == 1, 0)):  # only the first gives pairs of one identity
            count = np.clip(kind.sum() // HOLD_OUT_EVERY, min(least, kind.sum() // 2), MOST_HELD_OUT)
            chosen[np.flatnonzero(kind & ~trained_on)[:count]] = True

        # A gallery's thresholds need more than a small set's fifth. Up to half of it goes to them, if that is enough.
        others = np.flatnonzero(~chosen & ~trained_on)
        images = sizes[chosen].sum() + np.cumsum([0, *sizes[others]])
        identities = chosen.sum() + np.arange(len(images))
        is_enough = (images >= FEWEST_IMAGES) & (identities >= FEWEST_IDENTITIES) & (2 * images <= len(self))
        chosen[others[: is_enough.argmax()]] = True
        return chosen[self.labels]

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.numbers, subjects = self.numbers[rows], self.images["subject"]
        self.labels = np.unique(subjects if subjects.any() else self.numbers, return_inverse=True)[1]


def _images_of(layout: Layout, split: str, problems: Problems) -> Labelled:
    """Unlabelled ones have an empty name."""
    folder, unsplit = layout.folder_of(split)
    if folder is None or layout.tables or len(layout.inner(folder)) > 1:
        return layout.read(split, problems)
    return Labelled(folder, dict.fromkeys(layout.images_under(folder), ""), unsplit)


def _digest(name: str) -> int:
    return int.from_bytes(hashlib.sha256(os.fsencode(match_key(name))).digest()[:8], "little") if name else 0
