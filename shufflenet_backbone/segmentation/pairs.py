"""Which of a tree's pictures are masks, and which image each belongs to."""

import filecmp
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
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
_SAMPLED = 200  # of a folder's masks, to learn how they are named
_LEAST_FLAT = 0.8  # the share of a mask's pixels that equal their neighbour
_LAST_WORD = re.compile(r"(?:[ _.-]+[a-z]+\d?|(?<=\d)[a-z]+)$")
_FIRST_WORD = re.compile(r"[a-z]+[ _.-]*(?=[^a-z])")


class Affixes(NamedTuple):
    """What a file's stem has around the part that it shares with its partner's."""

    before: str = ""
    after: str = ""

    def core_of(self, stem: str) -> str | None:
        """None if the stem does not have them."""
        fits = stem.startswith(self.before) and stem.endswith(self.after)
        return stem[len(self.before) : len(stem) - len(self.after)] if fits else None


class Pairs(NamedTuple):
    """What was found."""

    mask_of: dict[str, str]  # by image, in the tree's order
    orphans: list[str]  # masks with no image
    images: list[str]  # with a mask or not

    def are_likely(self) -> bool:
        """Whether they are more than a class or a person whose folder has a name such as "mask" or "Ann"."""
        masks = list(self.mask_of.values())
        return bool(masks) and (2 * len(masks) > len(self.images) or any(map(_is_flat, spread(masks, 3))))


def find_pairs(tree: Tree) -> Pairs:
    """Each folder of masks is taken to name them all in one way, such as ``7_mask`` for ``7_image``."""
    masks = _masks(tree)
    images, mask_of, orphans = [image for image in tree.images if image not in masks], dict[str, str](), []
    finder, cores = ImageFinder(tree, images), dict[str, list[Affixes]]()
    for folder, files in by_folder(image for image in tree.images if image in masks).items():
        own, partners = _naming(tree, folder, files, finder, cores)
        for mask in files:
            core = own.core_of(match_key(stem_of(mask)))
            if not (image := core and finder.for_label(mask, partners.before + core + partners.after)):
                orphans.append(mask)
            elif (rival := mask_of.setdefault(image, mask)) != mask:
                mask_of[image] = _likelier(tree, image, rival, mask)
    return Pairs({image: mask_of[image] for image in images if image in mask_of}, orphans, images)


def _masks(tree: Tree) -> set[str]:
    """By the names of their folders; or else by a word of their own names; or else by how they look."""
    folders = {folder: tree.folders_of(f"{folder}/") for folder in by_folder(tree.images)}
    everywhere = set.intersection(*map(set, folders.values())) if folders else set()

    def holds_masks(names: Sequence[str]) -> bool:
        roles = [
            name for name in names if name not in everywhere and (LABEL_WORD.search(name) or IMAGE_WORD.search(name))
        ]
        return bool(roles and LABEL_WORD.search(roles[-1]))

    of_masks = {folder for folder, names in folders.items() if holds_masks(names)}
    if 0 < len(of_masks) < len(folders):
        # Beside the images and the masks, a third folder may hold the real labels, under any name.
        of_images = {folder for folder in folders.keys() - of_masks if IMAGE_WORD.search(name_of(folder).lower())}
        parents = {*map(parent_of, of_masks)} & {*map(parent_of, of_images)}
        for folder, files in by_folder(tree.images).items():
            if parent_of(folder) in parents and folder not in of_images and all(map(_is_flat, spread(files, 3))):
                of_masks.add(folder)
        return {image for image in tree.images if parent_of(image) in of_masks}
    series = defaultdict(list)
    for image in tree.images:
        stem = match_key(stem_of(image))
        words = [found[0] if found else "" for found in (_FIRST_WORD.match(stem), _LAST_WORD.search(stem))]
        series[parent_of(image), image.rpartition(".")[2].lower(), words[0], words[1]].append(image)
    named = {image for (_, _, *words), files in series.items() if any(map(LABEL_WORD.search, words)) for image in files}
    if 0 < len(named) < len(tree.images):
        return named
    unlike = [
        files
        for (_, suffix, *_), files in series.items()
        if suffix not in ("jpg", "jpeg") and 20 * len(files) > len(tree.images) / len(folders)
    ]
    return {image for files in unlike[:_SAMPLED] if all(map(_is_flat, spread(files, 3))) for image in files}


def _is_flat(file: str) -> bool:
    with suppress(FileError):
        pixels = decode(file, page=0).colours
        return bool(pixels.shape[1] > 1 and np.mean((pixels[:, 1:] == pixels[:, :-1]).all(2)) > _LEAST_FLAT)
    return False


def _readings(stem: str) -> Iterator[tuple[str, Affixes]]:
    """The stem, and what is left of it without a first word and up to two last ones."""
    for before in {"", first[0] if (first := _FIRST_WORD.match(stem)) else ""}:
        core = stem[len(before) :]
        for _ in range(3):
            yield core, Affixes(before, stem[len(before) + len(core) :])
            if not (last := _LAST_WORD.search(core)) or not (core := core[: last.start()]):
                break


def _naming(
    tree: Tree, folder: str, masks: list[str], finder: ImageFinder, cores: dict[str, list[Affixes]]
) -> tuple[Affixes, Affixes]:
    """The masks' affixes and their images' that pair the most. ``cores`` indexes the images, once it is needed."""
    stems = [
        match_key(stem_of(mask))
        for mask in (masks if len(masks) <= _SAMPLED else masks[: _SAMPLED // 2] + masks[-_SAMPLED // 2 :])
    ]
    if 2 * sum(stem in finder.by_stem for stem in stems) > len(stems):
        return Affixes(), Affixes()
    for stem in () if cores else finder.by_stem:
        for core, affixes in _readings(stem):
            cores.setdefault(core, []).append(affixes)
    votes = Counter(
        (own, partners) for stem in stems for core, own in _readings(stem) for partners in cores.get(core, ())
    )
    ranked = sorted(votes, key=lambda pair: (-votes[pair], len("".join(pair[0] + pair[1])), pair))
    # Splits that name their files apart, as train_1 and val_1, must not be paired by the number alone.
    best = next(
        (pair for pair in ranked if not split_of(pair[1].before) or pair[0].before == pair[1].before),
        (Affixes(), Affixes()),
    )
    for own, partners in ranked:
        if partners == best[1] and own != best[0] and 2 * votes[own, partners] > votes[best] > 1:
            first, second = (f"{folder}/{each.before}*{each.after}.*" for each in (best[0], own))
            raise tree.two_readings(first, second, "be the masks")
    return best


def _likelier(tree: Tree, image: str, first: str, second: str) -> str:
    """Of two masks for one image. The names of their folders do not say which holds the labels, except in VOC."""
    in_voc = [mask for mask in (first, second) if _VOC_FOLDER in tree.folders_of(mask)]
    if len(in_voc) == 1:
        return in_voc[0]
    if (nearer := tree.nearer(image, first, second)) or _are_alike(first, second):
        return nearer or first
    apart = (first, second) if parent_of(first) == parent_of(second) else (parent_of(first), parent_of(second))
    raise tree.two_readings(*apart, f"mask {name_of(image)}")


def _are_alike(first: str, second: str) -> bool:
    """Whether two masks have the same values, however each was compressed or coloured."""
    if filecmp.cmp(first, second, shallow=False):
        return True
    with suppress(FileError):
        return np.array_equal(read_mask(first, ()).values, read_mask(second, ()).values)
    return False
