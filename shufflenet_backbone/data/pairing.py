"""A label names its image loosely. This module finds which image it means."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from .folders import exists, match_key
from .split_names import TRAIN_AND_VAL
from .tree import Tree, name_of, parent_of, plain_path, stem_of

LABEL_WORD = re.compile(r"mask|label|ann(?:ot|s?$|_)|segm|trimap|ground_?truth|(?<![a-z])(?:gts?|seg)(?![a-z])|gtfine")
IMAGE_WORD = re.compile(r"image|img|photo|picture|frame|rgb")


class _Rank(NamedTuple):
    """This is the evidence that an image is the one that a label means, the strongest first. More is better."""

    folders_as_named: int
    in_same_split: bool
    label_folders_negated: int
    folder_in_name_of_source: bool
    folders_shared_with_source: int
    beside_source: bool
    in_image_folder: bool
    images_in_folder: int


def shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """Return how many parts the paths ``first`` and ``second`` have in common at their ends."""
    count = 0
    for first_part, second_part in zip(reversed(first), reversed(second), strict=False):
        if first_part != second_part:
            break
        count += 1
    return count


class ImageFinder:
    """This finds images by their names, whatever their case, accents or suffix.

    Args:
        tree: The data set's files.
        images: The images to look among. By default, they are all of the tree's.
    """

    def __init__(self, tree: Tree, images: Sequence[str] | None = None) -> None:
        self.tree = tree
        self.images = tree.images if images is None else images
        self._count_by_folder = Counter(map(parent_of, self.images))
        root = tree.root.as_posix()
        self._folder_names = {name_of(folder).lower() for folder in self._count_by_folder if folder != root}

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        """Return the images that have each stem. The stems are in the form of ``match_key``."""
        images = defaultdict(list)
        for image in self.images:
            images[match_key(stem_of(image))].append(image)
        return dict(images)

    def for_label(self, file: str, stem: str | None = None) -> str | None:
        """Return the image of a file that labels just one, or None if it is not there.

        Args:
            file: The label file or mask.
            stem: The image's stem, if it is not the same as the file's.
        """
        folder = parent_of(self.tree.relative(file))
        name = f"{folder}/{stem or stem_of(file)}"
        return self.find(name, file, self.tree.splits.of_file(file))

    def find(self, name: str, source: str, split: str | None = None) -> str | None:
        """Return the image that a label file means by a name, or None. Raise if two images fit equally well.

        Args:
            name: The image's name. It may lack its suffix, or have another machine's folders.
            source: The file that gives the name.
            split: The split of that file. Splits often reuse names, so the result is never an image of another
                split, unless ``name`` has that folder.
        """
        *folders, file_name = match_key(name).split("/")
        is_absolute = bool(folders) and not folders[0]
        if is_absolute or ".." in folders:
            path = self._as_written(name, source)
            if path:
                return path
        candidates = [image for image in self._namesakes(file_name) if self._may_be(image, folders, split)]
        if not candidates:
            return None
        if len(candidates) == 1:
            return candidates[0]
        ranks = {image: self._rank(image, folders, source, split) for image in candidates}
        best, *others = sorted(candidates, key=lambda image: ranks[image], reverse=True)
        for other in others:
            if ranks[other] == ranks[best] and os.path.realpath(other) != os.path.realpath(best):
                raise self.tree.two_files(best, other, f"be what {name_of(source)} labels")
        return best

    def find_all(self, names: Sequence[str], source: str, split: str | None) -> list[str]:
        """Return the image for each of the names in one file. A missing one gives the path where it should have been.

        Args:
            names: The images' names, as for ``find``.
            source: The file that gives them.
            split: The split of that file.
        """
        images = [self.find(name, source, split) for name in names]

        # "a/1.jpg" and "b/1.jpg" both lead to one image if the other is missing. The closer name keeps it.
        closest_name: dict[str, str] = {}
        for name, image in zip(names, images, strict=True):
            if not image:
                continue
            rival = closest_name.setdefault(image, name)
            if rival != name and self._closeness(image, name) > self._closeness(image, rival):
                closest_name[image] = name

        commonest = Counter(parent_of(image) for image in images if image).most_common(1)
        usual_folder = commonest[0][0] if commonest else self.tree.root.as_posix()
        paths = []
        for name, image in zip(names, images, strict=True):
            if image and match_key(parent_of(closest_name[image])) == match_key(parent_of(name)):
                paths.append(image)
            else:
                paths.append(f"{usual_folder}/{name}")
        return paths

    def _as_written(self, name: str, source: str) -> str | None:
        """Return the file that ``name`` leads to from the source's folder or from the root, if there is one."""
        for base in (parent_of(source), self.tree.root):
            path = os.path.join(base, name)  # noqa: PTH118
            if exists(path) and os.path.isfile(path):  # noqa: PTH113
                return plain_path(path)
        return None

    def _namesakes(self, file_name: str) -> list[str]:
        """Return the images of exactly this name; or else with it as their stem; or else with another suffix."""
        of_same_stem = self.by_stem.get(stem_of(file_name), [])
        exact = [image for image in of_same_stem if match_key(name_of(image)) == file_name]
        if exact:
            return exact
        if file_name in self.by_stem:
            return self.by_stem[file_name]
        return [image for image in of_same_stem if not self._is_in_a_label_folder(image)]

    def _is_in_a_label_folder(self, image: str) -> bool:
        folder_name = name_of(parent_of(image)).lower()
        return len(self._count_by_folder) > 1 and bool(LABEL_WORD.search(folder_name))

    def _may_be(self, image: str, folders: Sequence[str], split: str | None) -> bool:
        """Return whether a name with these ``folders``, in a file of this ``split``, could mean the image."""
        if folders and folders[-1] in self._folder_names:  # another camera's frame of that name is not this one
            return folders[-1] in self.tree.folders_of(image) or bool(LABEL_WORD.search(folders[-1]))
        image_split = self.tree.splits.of_file(image)
        if not image_split or not split or image_split == split:
            return True
        both = (image_split, split)
        return TRAIN_AND_VAL in both and "test" not in both

    def _closeness(self, image: str, name: str) -> int:
        """Return how many of the name's last folders the image has too."""
        named_folders = match_key(name).split("/")[:-1]
        return shared_tail(self.tree.folders_of(image), named_folders)

    def _rank(self, image: str, named_folders: Sequence[str], source: str, split: str | None) -> _Rank:
        folders = self.tree.folders_of(image)
        label_folders = [folder for folder in folders if LABEL_WORD.search(folder)]
        return _Rank(
            folders_as_named=shared_tail(folders, named_folders),
            in_same_split=bool(split) and self.tree.splits.of_file(image) == split,
            label_folders_negated=-len(label_folders),
            folder_in_name_of_source=bool(folders) and folders[-1] in stem_of(source).lower(),
            folders_shared_with_source=len(set(folders) & set(self.tree.folders_of(source))),
            beside_source=parent_of(image) == parent_of(source),
            in_image_folder=any(IMAGE_WORD.search(folder) for folder in folders),
            images_in_folder=self._count_by_folder[parent_of(image)],
        )
