"""The two ways that labels are kept: many images to a file, or a file for each image."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path
from typing import ClassVar

from ...errors import FileError
from ..folders import NoSuchSplit, read_bytes
from ..membership import members
from ..pairing import ImageFinder
from ..problems import Problems
from ..split_names import choose_split
from ..tree import by_folder, parent_of, plain_path, spread
from .annotations import Annotations, Format, Labels

MOST_COLLECTIONS = 64  # in a folder; one with more has a file for each image
_SAMPLED = 24  # of a folder's files, to learn their format


class _Files(Format):
    suffixes: ClassVar[tuple[str, ...]]

    @cached_property
    def finder(self) -> ImageFinder:
        return ImageFinder(self.tree)

    def recognises(self, file: str) -> bool:
        """Whether the file's content is in this format."""
        raise NotImplementedError

    def _is_one(self, file: str) -> bool:
        with suppress(FileError):
            return self.recognises(file)
        return False

    def _absent(self, split: str) -> NoSuchSplit:
        return NoSuchSplit(self.tree.root, f"has {self.title} labels, but none for a {split} split")


class Collections(_Files):
    """A format whose files each label many images."""

    def parse(self, file: str, problems: Problems) -> Annotations:
        """With the images' names as the file has them."""
        raise NotImplementedError

    def find_files(self) -> list[str]:
        groups = by_folder(self.tree.with_suffix(*self.suffixes)).values()
        return [file for files in groups if len(files) <= MOST_COLLECTIONS for file in files if self._is_one(file)]

    def read(self, split: str, problems: Problems) -> Annotations:
        named = {file: self.tree.splits.of_collection(file) for file in self.files}
        files, unsplit = choose_split(((word, file) for file, word in named.items()), split)
        files = files if any(named.values()) else list(named)
        if not files:
            raise self._absent(split)
        parts = [self.read_file(file, problems, named[file]) for file in files]
        found, first_file = reduce(Annotations.joined, parts), dict[str, str]()
        for file, part in zip(files, parts, strict=True) if len(parts) > 1 else ():
            for image in part.images:
                if first_file.setdefault(image, file) != file:
                    raise self.tree.two_readings(first_file[image], file, f"be the {split} split")
        if not any(named.values()):
            words = {image: found.splits.get(image) or self.tree.splits.of_file(image) for image in found.images}
            images, unsplit, _ = members(self.tree, words, split, problems)
            found = found.of(images)
        return replace(found, unsplit=unsplit).settled(problems)

    def read_file(self, file: str, problems: Problems, split: str | None = None) -> Annotations:
        """``parse``, with each name replaced by its image's path."""
        found = self.parse(file, problems)
        path_of = dict(zip(found.images, self.finder.find_all(found.images, file, split), strict=True))
        return replace(
            found,
            images=[path_of[name] for name in found.images],
            faults=[fault._replace(image=path_of.get(fault.image, "")) for fault in found.faults],
            image_ids={path_of[name]: found.image_ids[name] for name in found.images if found.image_ids},
            splits={path_of[name]: word for name, word in found.splits.items()},
        )


class FilePerImage(_Files):
    """A format with a file for each image, of the same name."""

    def parse(self, file: str) -> Labels:
        """Raise ``FileError`` for a file that is broken as a whole."""
        raise NotImplementedError

    def find_files(self) -> list[str]:
        folders = by_folder(self.tree.with_suffix(*self.suffixes)).values()
        return [file for files in folders if any(map(self._is_one, self._telling(files))) for file in files]

    def _telling(self, files: list[str]) -> Iterable[str]:
        """An empty file, for an image with no object, says nothing of its format."""
        yield from (sample := spread(files, _SAMPLED))
        if not any(os.path.lexists(file) and os.lstat(file).st_size for file in sample[:-1]):
            yield from spread([file for file in files if os.lstat(file).st_size], _SAMPLED)

    def read(self, split: str, problems: Problems) -> Annotations:
        file_of, orphans = self.pair()
        splits, chosen_by = self.tree.splits, {**file_of, **{file: file for file in orphans}}
        words = {image: splits.of_file(image) or splits.of_file(file) for image, file in chosen_by.items()}
        have_words = any(words.values())
        for image in self._backgrounds(file_of):
            if splits.of_file(image) or not have_words:
                words[image] = splits.of_file(image)
        in_order = dict(sorted(words.items(), key=lambda item: os.path.splitext(item[0])[0]))  # noqa: PTH122
        if any(splits.of_file(image) for image in file_of):  # one folder of labels may serve images that are not here
            in_order = {image: word for image, word in in_order.items() if word or image not in orphans}
        images, unsplit, _ = members(self.tree, in_order, split, problems)
        if not images:
            raise self._absent(split)
        for file in orphans & {*images}:
            problems.refuse(file, "has labels, but its image is missing")
        return replace(
            self.read_images([each for each in images if each not in orphans], file_of, problems), unsplit=unsplit
        )

    def pair(self) -> tuple[dict[str, str], set[str]]:
        """The file of each image that has one, and the files whose image is missing."""
        file_of, orphans = dict[str, str](), set[str]()
        for file in self.files:
            if (image := self.finder.for_label(file)) is None:
                orphans.update([file] * self._is_one(file))
            elif (rival := file_of.setdefault(image, file)) != file:
                file_of[image] = self._likelier(image, rival, file)
        return file_of, orphans

    def _likelier(self, image: str, first: str, second: str) -> str:
        """Of two files for one image. If they differ, and their folders do not tell, that is an error."""
        if (nearer := self.tree.nearer(image, first, second)) or read_bytes(Path(first)) == read_bytes(Path(second)):
            return nearer or first
        patterns = [f"{parent_of(file)}/*{Path(file).suffix}" for file in (first, second)]
        one, other = patterns if patterns[0] != patterns[1] else (first, second)
        raise self.tree.two_readings(one, other, "label the images")

    def read_images(self, images: Iterable[str], file_of: Mapping[str, str], problems: Problems) -> Annotations:
        """Parse each one's file."""
        labelled = []
        for image in images:
            with problems.refusing():
                labelled.append(
                    (image, file_of[image], self.parse(file_of[image]))
                    if image in file_of
                    else (image, "", Labels((0, 0), [], []))
                )
        unlabelled = [image for image, file, _ in labelled if not file]
        return replace(self.gathered(labelled), unlabelled=unlabelled).settled(problems)

    def gathered(self, labelled: list[tuple[str, str, Labels]]) -> Annotations:
        """``Annotations.gather``, with what is particular to the format."""
        return Annotations.gather(self.tree.root, labelled)

    def _backgrounds(self, file_of: Mapping[str, str]) -> list[str]:
        """Images with no file that lie among those with one. Others may be anything, such as masks or previews."""
        folders, root = {parent_of(image) for image in file_of}, self.tree.root.as_posix()
        for word in {self.tree.splits.of_file(f"{folder}/") for folder in folders}:
            own = [folder for folder in folders if self.tree.splits.of_file(f"{folder}/") == word]
            if len(above := plain_path(os.path.commonpath(own))) > len(root) and all(
                not file.startswith(f"{above}/") or parent_of(file) in folders for file in self.files
            ):
                folders |= {parent_of(image) for image in self.tree.images if image.startswith(f"{above}/")}
        return [image for image in self.tree.images if image not in file_of and parent_of(image) in folders]
