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
# So many folders, of so few images each, are unlikely to be classes.
_MANY_IDENTITIES = 100
_FEW_IMAGES = 10


@DATASETS.register_module()
class IdentityFolders(LabelledImages):
    """A folder for each identity, or unlabelled images. Those that a ``pairs.txt`` names are the validation split.

    It has no ``classes``. An identity is only a digest of its name, so no name reaches a config or a checkpoint.
    """

    LAYOUTS = "a folder for each identity"
    HAS_CLASSES = False

    def __init__(self, **common: Any) -> None:
        self.labels = np.empty(0, int)
        self.numbers = np.empty(0, int)  # each image's place among all those under the root, sorted by path
        self.image_total = 0  # of all those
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
        layout = Layout(tree)
        number_of = {image: number for number, image in enumerate(sorted(tree.images))}
        file = pairs_file(tree) if self.split != "test" else None
        if file:
            found, pairs = self._by_pairs(layout, file)
            if self.split == "val":
                self._metainfo["pairs"] = np.array([(number_of[a], number_of[b], fold) for a, b, fold in pairs])
        else:
            found = _images_of(layout, self.split, self.problems)
        usable = self.take_images(list(found.class_of), found.unsplit)
        self.images["subject"] = [_digest(name) for name in found.class_of.values()]
        self.classes = []
        self.label_files = pack_paths(found.files)
        self.image_total = len(number_of)
        self.numbers = np.array([number_of.get(image, -1) for image in found.class_of], int)
        self.keep(np.flatnonzero(usable))

    def _by_pairs(self, layout: Layout, file: str) -> tuple[Labelled, list[tuple[str, str, int]]]:
        """Return the split's images, given a list of pairs whose people validate and are not trained on."""
        everyone: dict[str, str] = {}
        for split in ("train", "val", "test"):
            with suppress(NoSuchSplit):
                everyone |= _images_of(layout, split, Problems()).class_of
        pairs = read_pairs(file, everyone)
        paired = {image: everyone[image] for pair in pairs for image in pair[:2]}
        if self.split == "val":
            return Labelled(self.root.as_posix(), dict(sorted(paired.items())), False, [file]), pairs
        found = _images_of(layout, "train", self.problems)
        scored = set(paired.values())
        others = {image: name for image, name in found.class_of.items() if name not in scored}
        if not others:
            raise FileError(file, "names every identity, which leaves none to train on; shorten it, or --ignore it")
        return Labelled(found.folder, others, False, found.files), pairs

    def labels_of(self, index: int) -> dict[str, object]:
        return dict(label=int(self.labels[index]), number=int(self.numbers[index]), image_total=self.image_total)

    def counts(self) -> np.ndarray:
        return np.zeros(0, int)

    @property
    def identity_count(self) -> int:
        """The number of identities, which is 0 if the images have no labels."""
        if not self.images["subject"].any():
            return 0
        return int(self.labels.max(initial=-1) + 1)

    def amounts(self, counted: str) -> dict[str, int]:
        return {"images": len(self), counted: self.identity_count}

    def is_labelled(self) -> bool:
        """Return whether some images show the same identity, and some do not."""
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
        """Hold out whole identities, in the order of their digests, which adding others seldom changes."""
        if not self.identity_count:
            return super().hold_out(seen, radius, given)
        sizes = np.bincount(self.labels)
        trained_on = np.bincount(self.labels, seen.covers(self.images)) > 0
        chosen = np.zeros(len(sizes), bool)
        # Only identities with several images give true pairs, so at least two of those are taken.
        for is_of_kind, least in ((sizes > 1, 2), (sizes == 1, 0)):
            total = is_of_kind.sum()
            count = np.clip(total // HOLD_OUT_EVERY, min(least, total // 2), MOST_HELD_OUT)
            chosen[np.flatnonzero(is_of_kind & ~trained_on)[:count]] = True

        # A gallery's thresholds need more than a small set's fifth. Up to half of it goes to them, if that is enough.
        others = np.flatnonzero(~chosen & ~trained_on)
        images = sizes[chosen].sum() + np.cumsum([0, *sizes[others]])
        identities = chosen.sum() + np.arange(len(images))
        is_enough = (images >= FEWEST_IMAGES) & (identities >= FEWEST_IDENTITIES) & (2 * images <= len(self))
        chosen[others[: is_enough.argmax()]] = True
        return chosen[self.labels]

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.numbers = self.numbers[rows]
        subjects = self.images["subject"]
        identities = subjects if subjects.any() else self.numbers  # an unlabelled image is an identity of its own
        _, self.labels = np.unique(identities, return_inverse=True)


def _images_of(layout: Layout, split: str, problems: Problems) -> Labelled:
    """Return a split's images, each with its identity's name, which is empty if it has none."""
    folder, unsplit = layout.folder_of(split)
    if folder is None or layout.tables or len(layout.inner(folder)) > 1:
        return layout.read(split, problems)
    return Labelled(folder, dict.fromkeys(layout.images_under(folder), ""), unsplit)


def _digest(name: str) -> int:
    if not name:
        return 0
    digest = hashlib.sha256(os.fsencode(match_key(name))).digest()
    return int.from_bytes(digest[:8], "little")
