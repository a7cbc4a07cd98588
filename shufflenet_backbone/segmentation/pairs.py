"""This module finds which of a data set's pictures are masks, and which image each belongs to."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from shufflenet_runtime.images.reading import decode

from ..data.folders import match_key
from ..data.pairing import IMAGE_WORD, LABEL_WORD, ImageFinder
from ..data.split_names import split_of
from ..data.tree import Tree, by_folder, name_of, parent_of, spread, stem_of
from ..errors import FileError
from .masks import read_mask

_VOC_FOLDER = "segmentationclass"  # which stands beside masks of its objects
_SAMPLED_NAMES = 200  # of a folder's masks, to learn how they are named
_SAMPLED_PICTURES = 3  # of a folder or a series, to learn whether they look like masks
_MOST_SERIES = 200  # that are looked at
_LEAST_FLAT = 0.8  # the share of a mask's pixels that equal their neighbour
_FIRST_WORD = re.compile(r"[a-z]+[ _.-]*(?=[^a-z])")
_LAST_WORD = re.compile(r"(?:[ _.-]+[a-z]+\d?|(?<=\d)[a-z]+)$")


class Pairs(NamedTuple):
    """These are the images and the masks of a data set."""

    mask_of: dict[str, str]  # by image, in the tree's order
    orphans: list[str]  # masks with no image
    images: list[str]  # with a mask or not

    def are_likely(self) -> bool:
        """Return whether the masks are real, and not a class or a person with a folder such as "mask" or "Ann"."""
        masks = list(self.mask_of.values())
        if 2 * len(masks) > len(self.images):
            return True
        return any(_is_flat(mask) for mask in spread(masks, _SAMPLED_PICTURES))


class Affixes(NamedTuple):
    """These are what a file's stem has around its core, which is the part that an image and its mask share."""

    before: str = ""
    after: str = ""

    def core_of(self, stem: str) -> str | None:
        """Return ``stem`` without these affixes, or None if it does not have them."""
        if not (stem.startswith(self.before) and stem.endswith(self.after)):
            return None
        return stem[len(self.before) : len(stem) - len(self.after)]

    def around(self, core: str) -> str:
        """Return the stem that has these affixes around ``core``."""
        return self.before + core + self.after


class _Naming(NamedTuple):
    """This says how a folder's masks and their images are named, such as ``7_mask`` and ``7_image``."""

    mask: Affixes = Affixes()
    image: Affixes = Affixes()


class _Series(NamedTuple):
    """This is what the pictures of one folder share if they are named alike."""

    folder: str
    suffix: str
    first_word: str
    last_word: str


class _ImageIndex(ImageFinder):
    """This finder also knows every way to part its images' stems into a core and affixes."""

    @cached_property
    def affixes_by_core(self) -> dict[str, list[Affixes]]:
        """Return the affixes that images have around each core."""
        affixes_by_core = defaultdict(list)
        for stem in self.by_stem:
            for core, affixes in _cores_of(stem):
                affixes_by_core[core].append(affixes)
        return dict(affixes_by_core)


def find_pairs(tree: Tree) -> Pairs:
    """Pair the masks in ``tree`` with their images. Each folder of masks is taken to name them all in one way."""
    masks = _masks(tree)
    images = [picture for picture in tree.images if picture not in masks]
    index = _ImageIndex(tree, images)
    mask_of: dict[str, str] = {}
    orphans = []
    for folder, masks_in_folder in by_folder(picture for picture in tree.images if picture in masks).items():
        naming = _naming(tree, folder, masks_in_folder, index)
        for mask in masks_in_folder:
            core = naming.mask.core_of(match_key(stem_of(mask)))
            image = index.for_label(mask, naming.image.around(core)) if core else None
            if not image:
                orphans.append(mask)
            elif image in mask_of:
                mask_of[image] = _likelier(tree, image, mask_of[image], mask)
            else:
                mask_of[image] = mask
    in_order = {image: mask_of[image] for image in images if image in mask_of}
    return Pairs(in_order, orphans, images)


def _masks(tree: Tree) -> set[str]:
    """Tell the masks by the names of their folders; or else by a word of their own names; or else by how they look."""
    pictures_in = by_folder(tree.images)
    mask_folders = _folders_named_for_masks(tree, list(pictures_in))
    if 0 < len(mask_folders) < len(pictures_in):
        mask_folders |= _flat_folders_beside(mask_folders, pictures_in)
        return {picture for folder in mask_folders for picture in pictures_in[folder]}

    pictures_by_series = defaultdict(list)
    for picture in tree.images:
        pictures_by_series[_series_of(picture)].append(picture)
    named_as_masks = set()
    for series, pictures in pictures_by_series.items():
        if LABEL_WORD.search(series.first_word) or LABEL_WORD.search(series.last_word):
            named_as_masks.update(pictures)
    if 0 < len(named_as_masks) < len(tree.images):
        return named_as_masks

    candidates = []
    for series, pictures in pictures_by_series.items():
        is_common = 20 * len(pictures) > len(tree.images) / len(pictures_in)  # over a twentieth of a usual folder
        if is_common and series.suffix not in ("jpg", "jpeg"):
            candidates.append(pictures)
    flat_series = [pictures for pictures in candidates[:_MOST_SERIES] if _look_like_masks(pictures)]
    return {picture for pictures in flat_series for picture in pictures}


def _folders_named_for_masks(tree: Tree, folders: Sequence[str]) -> set[str]:
    """Return the folders whose paths speak of labels. If a path speaks of images too, the innermost name decides."""
    if not folders:
        return set()
    names_along = {folder: tree.folders_of(f"{folder}/") for folder in folders}
    above_everything = set.intersection(*map(set, names_along.values()))  # such names tell nothing apart
    mask_folders = set()
    for folder, names in names_along.items():
        telling_names = [name for name in names if name not in above_everything]
        roles = [name for name in telling_names if LABEL_WORD.search(name) or IMAGE_WORD.search(name)]
        if roles and LABEL_WORD.search(roles[-1]):
            mask_folders.add(folder)
    return mask_folders


def _flat_folders_beside(mask_folders: set[str], pictures_in: Mapping[str, list[str]]) -> set[str]:
    """Return the folders beside images and masks that look like masks. One may hold the real labels, by any name."""
    other_folders = pictures_in.keys() - mask_folders
    image_folders = {folder for folder in other_folders if IMAGE_WORD.search(name_of(folder).lower())}
    parents = {parent_of(folder) for folder in mask_folders} & {parent_of(folder) for folder in image_folders}
    beside = [folder for folder in other_folders - image_folders if parent_of(folder) in parents]
    return {folder for folder in beside if _look_like_masks(pictures_in[folder])}


def _series_of(picture: str) -> _Series:
    stem = match_key(stem_of(picture))
    suffix = picture.rpartition(".")[2].lower()
    return _Series(parent_of(picture), suffix, _first_word(stem), _last_word(stem))


def _first_word(stem: str) -> str:
    match = _FIRST_WORD.match(stem)
    return match[0] if match else ""


def _last_word(stem: str) -> str:
    match = _LAST_WORD.search(stem)
    return match[0] if match else ""


def _look_like_masks(pictures: Sequence[str]) -> bool:
    return all(_is_flat(picture) for picture in spread(pictures, _SAMPLED_PICTURES))


def _is_flat(file: str) -> bool:
    """Return whether a picture is mostly areas of one value, as a mask is and a photo is not."""
    try:
        pixels = decode(file, page=0).colours
    except FileError:
        return False
    if pixels.shape[1] < 2:
        return False
    equals_neighbour = (pixels[:, 1:] == pixels[:, :-1]).all(axis=2)
    return bool(equals_neighbour.mean() > _LEAST_FLAT)


def _cores_of(stem: str) -> Iterator[tuple[str, Affixes]]:
    """Yield the whole stem, and what is left of it without a first word and up to two last ones, with their affixes."""
    for before in {"", _first_word(stem)}:
        core = stem[len(before) :]
        after = ""
        for _ in range(3):
            yield core, Affixes(before, after)
            last_word = _last_word(core)
            if last_word in ("", core):
                break
            core = core.removesuffix(last_word)
            after = last_word + after


def _naming(tree: Tree, folder: str, masks: list[str], index: _ImageIndex) -> _Naming:
    """Return the naming that pairs the most of a folder's masks. Raise if the folder has two sets of masks."""
    sample = masks
    if len(masks) > _SAMPLED_NAMES:
        sample = masks[: _SAMPLED_NAMES // 2] + masks[-_SAMPLED_NAMES // 2 :]
    stems = [match_key(stem_of(mask)) for mask in sample]
    shared_stems = [stem for stem in stems if stem in index.by_stem]
    if 2 * len(shared_stems) > len(stems):
        return _Naming()

    votes = Counter[_Naming]()
    for stem in stems:
        for core, mask_affixes in _cores_of(stem):
            for image_affixes in index.affixes_by_core.get(core, ()):
                votes[_Naming(mask_affixes, image_affixes)] += 1

    def rank(naming: _Naming) -> tuple[int, int, _Naming]:
        affix_length = len(naming.mask.around("")) + len(naming.image.around(""))
        return -votes[naming], affix_length, naming

    ranked = sorted(votes, key=rank)
    plausible = [naming for naming in ranked if not _crosses_splits(naming)]
    best = plausible[0] if plausible else _Naming()
    for rival in ranked:
        is_other_set_of_masks = rival.image == best.image and rival.mask != best.mask
        if is_other_set_of_masks and 2 * votes[rival] > votes[best] > 1:
            first, second = (f"{folder}/{naming.mask.around('*')}.*" for naming in (best, rival))
            raise tree.two_readings(first, second, "be the masks")
    return best


def _crosses_splits(naming: _Naming) -> bool:
    """Return whether it would pair files that splits name apart, such as train_1 and val_1, by the number alone."""
    return split_of(naming.image.before) is not None and naming.mask.before != naming.image.before


def _likelier(tree: Tree, image: str, first: str, second: str) -> str:
    """Choose between two masks for one image. Their folders' names do not say which has the labels, except in VOC."""
    in_voc_folder = [mask for mask in (first, second) if _VOC_FOLDER in tree.folders_of(mask)]
    if len(in_voc_folder) == 1:
        return in_voc_folder[0]
    nearer = tree.nearer(image, first, second)
    if nearer:
        return nearer
    if _are_alike(first, second):
        return first
    raise tree.two_files(first, second, f"mask {name_of(image)}")


def _are_alike(first: str, second: str) -> bool:
    """Return whether two masks have the same values, however each was compressed or coloured."""
    if filecmp.cmp(first, second, shallow=False):
        return True
    try:
        return np.array_equal(read_mask(first).values, read_mask(second).values)
    except FileError:
        return False
