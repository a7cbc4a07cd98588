"""Which image a label belongs to, by its name."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from .folders import exists, match_key
from .split_names import TRAIN_AND_VAL
from .tree import Tree, name_of, parent_of, plain_path, stem_of

LABEL_WORD = re.compile(r"mask|label|ann(?:ot|s?$|_)|segm|trimap|ground_?truth|(?<![a-z])(?:gts?|seg)(?![a-z])|gtfine")
IMAGE_WORD = re.compile(r"image|img|photo|picture|frame|rgb")


def shared_tail(first: Sequence[str], second: Sequence[str]) -> int:
    """How many of two paths' last parts are the same."""
    return [*map(str.__eq__, reversed(first), reversed(second)), False].index(False)


class ImageFinder:
    """Finds names among some of a tree's images, whatever their case, accents or suffix."""

    def __init__(self, tree: Tree, images: Sequence[str] | None = None) -> None:
        self.tree, self.images = tree, tree.images if images is None else images
        self._counts = Counter(map(parent_of, self.images))
        self._folder_names = {name_of(folder).lower() for folder in self._counts if folder != tree.root.as_posix()}

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        """The images that have each stem, in the form of ``match_key``."""
        found = defaultdict(list)
        for image in self.images:
            found[match_key(stem_of(image))].append(image)
        return dict(found)

    def for_label(self, file: str, stem: str | None = None) -> str | None:
        """The image of a file that labels one, and has its ``stem``."""
        folder = parent_of(self.tree.relative(file))
        return self.find(f"{folder}/{stem or stem_of(file)}", file, self.tree.splits.of_file(file))

    def find(self, name: str, source: str, split: str | None = None) -> str | None:
        """The image that the file ``source`` means. ``name`` may lack its suffix, or have another machine's folders.

        Splits often reuse names, so it is never an image of another split, unless ``name`` has that folder.
        """
        *folders, key = match_key(name).split("/")
        if folders and (not folders[0] or ".." in folders) and (path := self._as_written(name, source)):
            return path
        candidates = self.by_stem.get(stem_of(key), [])
        exact = [image for image in candidates if match_key(name_of(image)) == key]
        candidates = exact or self.by_stem.get(key) or [image for image in candidates if not self._is_a_label(image)]
        candidates = [image for image in candidates if self._may_be(image, folders, split)]
        if len(candidates) < 2:
            return next(iter(candidates), None)
        ranks = {image: self._rank(image, folders, source, split) for image in candidates}
        best, *others = sorted(candidates, key=ranks.__getitem__, reverse=True)
        for other in others:
            if ranks[other] == ranks[best] and os.path.realpath(other) != os.path.realpath(best):
                apart = (parent_of(best), parent_of(other)) if parent_of(best) != parent_of(other) else (best, other)
                raise self.tree.two_readings(*apart, f"be what {name_of(source)} labels")
        return best

    def find_all(self, names: Sequence[str], source: str, split: str | None) -> list[str]:
        """For the names in one file. One that is not found gives the path where it should have been."""
        found = [self.find(name, source, split) for name in names]
        rightful: dict[str | None, str] = {}
        for name, image in zip(names, found, strict=True):
            if (rival := rightful.setdefault(image, name)) != name and image:
                rightful[image] = max(
                    rival, name, key=lambda each: self._shared_tail(image, match_key(each).split("/")[:-1])
                )
        usual = Counter(parent_of(image) for image in found if image).most_common(1) or [(self.tree.root.as_posix(), 0)]
        return [
            image
            if image and match_key(parent_of(rightful[image])) == match_key(parent_of(name))
            else f"{usual[0][0]}/{name}"
            for name, image in zip(names, found, strict=True)
        ]

    def _as_written(self, name: str, source: str) -> str | None:
        paths = (os.path.join(base, name) for base in (parent_of(source), self.tree.root))  # noqa: PTH118
        return next((plain_path(path) for path in paths if exists(path) and os.path.isfile(path)), None)  # noqa: PTH113

    def _is_a_label(self, image: str) -> bool:
        return len(self._counts) > 1 and bool(LABEL_WORD.search(name_of(parent_of(image)).lower()))

    def _may_be(self, image: str, folders: Sequence[str], split: str | None) -> bool:
        if folders and folders[-1] in self._folder_names:  # another camera's frame of that name is not this one
            return folders[-1] in self.tree.folders_of(image) or bool(LABEL_WORD.search(folders[-1]))
        own = self.tree.splits.of_file(image)
        return not own or not split or own == split or (TRAIN_AND_VAL in (own, split) and "test" not in (own, split))

    def _shared_tail(self, image: str, folders: Sequence[str]) -> int:
        return shared_tail(self.tree.folders_of(image), folders)

    def _rank(self, image: str, folders: Sequence[str], source: str, split: str | None) -> tuple[int, ...]:
        own = self.tree.folders_of(image)
        return (
            self._shared_tail(image, folders),
            bool(split) and self.tree.splits.of_file(image) == split,
            -sum(bool(LABEL_WORD.search(folder)) for folder in own),
            bool(own) and own[-1] in stem_of(source).lower(),
            len({*own} & {*self.tree.folders_of(source)}),
            parent_of(image) == parent_of(source),
            any(map(IMAGE_WORD.search, own)),
            self._counts[parent_of(image)],
        )
