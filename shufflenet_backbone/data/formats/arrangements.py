"""Labels are kept in one of two ways: many images to a file, or a file for each image. Each has a base class here."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from .annotations import UNKNOWN_SIZE, Annotations, Format, LabelledImage, Labels

MOST_COLLECTIONS = 64  # in a folder; one with more has a file for each image
_SAMPLED = 24  # of a folder's files, to learn their format


class _FileFormat(Format):
    """This has what both arrangements share: their files are known by a suffix, and then by their content."""

    suffixes: ClassVar[tuple[str, ...]]

    @cached_property
    def finder(self) -> ImageFinder:
        """Return a finder for all of the tree's images."""
        return ImageFinder(self.tree)

    def recognises(self, file: str) -> bool:
        """Return whether the content of ``file`` is in this format. It may raise ``FileError``."""
        raise NotImplementedError

    def _is_label_file(self, file: str) -> bool:
        try:
            return self.recognises(file)
        except FileError:
            return False

    def _no_such_split(self, split: str) -> NoSuchSplit:
        return NoSuchSplit(self.tree.root, f"has {self.title} labels, but none for a {split} split")


class Collections(_FileFormat):
    """This is the base of the formats whose files each label many images."""

    def parse(self, file: str, problems: Problems) -> Annotations:
        """Return one file's annotations, with the images' names as the file has them.

        Args:
            file: The label file.
            problems: Where to report an image that is refused.
        """
        raise NotImplementedError

    def find_files(self) -> list[str]:
        label_files = []
        for files in by_folder(self.tree.with_suffix(*self.suffixes)).values():
            if len(files) <= MOST_COLLECTIONS:
                label_files += [file for file in files if self._is_label_file(file)]
        return label_files

    def read(self, split: str, problems: Problems) -> Annotations:
        split_by_file = {file: self.tree.splits.of_collection(file) for file in self.files}
        files_name_splits = any(split_by_file.values())
        files, unsplit = choose_split(split_by_file, split)
        if not files_name_splits:
            files = self.files
        if not files:
            raise self._no_such_split(split)
        parts = [self.read_file(file, problems, split_by_file[file]) for file in files]
        annotations = reduce(Annotations.joined, parts)
        if len(parts) > 1:
            self._check_no_overlap(files, parts, split)
        if not files_name_splits:
            split_by_image = {
                image: annotations.splits.get(image) or self.tree.splits.of_file(image) for image in annotations.images
            }
            images, unsplit, _ = members(self.tree, split_by_image, split, problems)
            annotations = annotations.of(images)
        return replace(annotations, unsplit=unsplit).settled(problems)

    def _check_no_overlap(self, files: Sequence[str], parts: Sequence[Annotations], split: str) -> None:
        """Raise if two files label one image, since they are then two versions of the split, and not two parts."""
        first_file_of: dict[str, str] = {}
        for file, part in zip(files, parts, strict=True):
            for image in part.images:
                first_file = first_file_of.setdefault(image, file)
                if first_file != file:
                    raise self.tree.two_readings(first_file, file, f"be the {split} split")

    def read_file(self, file: str, problems: Problems, split: str | None = None) -> Annotations:
        """Parse one file, and replace each name in it by its image's path.

        Args:
            file: The label file.
            problems: Where to report an image that is refused.
            split: The split that the file is for, if that is known.
        """
        annotations = self.parse(file, problems)
        names = annotations.images
        paths = self.finder.find_all(names, file, split)
        path_of = dict(zip(names, paths, strict=True))
        image_ids = {}
        if annotations.image_ids:
            image_ids = {path_of[name]: annotations.image_ids[name] for name in names}
        return replace(
            annotations,
            images=paths,
            faults=[fault._replace(image=path_of.get(fault.image, "")) for fault in annotations.faults],
            image_ids=image_ids,
            splits={path_of[name]: its_split for name, its_split in annotations.splits.items()},
        )


class FilePerImage(_FileFormat):
    """This is the base of the formats that have a file for each image, of the same name."""

    def parse(self, file: str) -> Labels:
        """Return the labels in ``file``, or raise ``FileError`` if it is broken as a whole."""
        raise NotImplementedError

    def find_files(self) -> list[str]:
        label_files = []
        for files in by_folder(self.tree.with_suffix(*self.suffixes)).values():
            if any(self._is_label_file(file) for file in _sample_of(files)):
                label_files += files
        return label_files

    def read(self, split: str, problems: Problems) -> Annotations:
        file_of, orphans = self._pair_with_images()
        chosen, unsplit, _ = members(self.tree, self._split_by_image(file_of, orphans), split, problems)
        if not chosen:
            raise self._no_such_split(split)
        images = []
        for path in chosen:
            if path in orphans:
                problems.refuse(path, "has labels, but its image is missing")
            else:
                images.append(path)
        return replace(self.read_images(images, file_of, problems), unsplit=unsplit)

    def _pair_with_images(self) -> tuple[dict[str, str], set[str]]:
        """Return the label file of each image that has one, and the orphans: label files whose image is missing."""
        file_of: dict[str, str] = {}
        orphans = set()
        for file in self.files:
            image = self.finder.for_label(file)
            if image is None:
                if self._is_label_file(file):
                    orphans.add(file)
            elif image in file_of:
                file_of[image] = self._likelier(image, file_of[image], file)
            else:
                file_of[image] = file
        return file_of, orphans

    def _likelier(self, image: str, first: str, second: str) -> str:
        """Choose between two label files for one image. If they differ and their folders do not tell, raise."""
        nearer = self.tree.nearer(image, first, second)
        if nearer:
            return nearer
        if read_bytes(Path(first)) == read_bytes(Path(second)):
            return first
        first_pattern = f"{parent_of(first)}/*{Path(first).suffix}"
        second_pattern = f"{parent_of(second)}/*{Path(second).suffix}"
        if first_pattern == second_pattern:
            raise self.tree.two_readings(first, second, "label the images")
        raise self.tree.two_readings(first_pattern, second_pattern, "label the images")

    def _split_by_image(self, file_of: Mapping[str, str], orphans: set[str]) -> dict[str, str | None]:
        """Return the split that each image's paths name, in order. An orphan stands in for its missing image."""
        split_at = self.tree.splits.of_file
        splits = {image: split_at(image) or split_at(file) for image, file in file_of.items()}
        splits |= {file: split_at(file) for file in orphans}
        paths_name_splits = any(splits.values())
        for image in self._backgrounds(file_of):
            if split_at(image) or not paths_name_splits:
                splits[image] = split_at(image)
        if any(split_at(image) for image in file_of):  # one folder of labels may serve images that are not here
            splits = {path: split for path, split in splits.items() if split or path not in orphans}
        in_order = sorted(splits, key=lambda path: os.path.splitext(path)[0])  # noqa: PTH122
        return {path: splits[path] for path in in_order}

    def _backgrounds(self, file_of: Mapping[str, str]) -> list[str]:
        """Return the images with no file that lie among those with one. Others may be masks, previews or anything."""
        folders = {parent_of(image) for image in file_of}
        folders_by_split = defaultdict(list)
        for folder in sorted(folders):
            folders_by_split[self.tree.splits.of_file(f"{folder}/")].append(folder)
        # Everything under a split's own folder counts too, unless label files lie apart from their images there.
        for folders_of_split in folders_by_split.values():
            common = plain_path(os.path.commonpath(folders_of_split))
            if len(common) <= len(self.tree.root.as_posix()):
                continue
            files_under_it = (file for file in self.files if file.startswith(f"{common}/"))
            if all(parent_of(file) in folders for file in files_under_it):
                folders |= {parent_of(image) for image in self.tree.images if image.startswith(f"{common}/")}
        return [image for image in self.tree.images if image not in file_of and parent_of(image) in folders]

    def read_images(self, images: Iterable[str], file_of: Mapping[str, str], problems: Problems) -> Annotations:
        """Parse the label file of each image.

        Args:
            images: The images of a split.
            file_of: The label file of each image that has one.
            problems: Where to report what is wrong with the files.
        """
        labelled = []
        unlabelled = []
        for image in images:
            if image in file_of:
                with problems.refusing():
                    labelled.append(LabelledImage(image, file_of[image], self.parse(file_of[image])))
            else:
                labelled.append(LabelledImage(image, "", Labels(UNKNOWN_SIZE, [], [])))
                unlabelled.append(image)
        return replace(self.gathered(labelled), unlabelled=unlabelled).settled(problems)

    def gathered(self, labelled: list[LabelledImage]) -> Annotations:
        """Collect the ``labelled`` images into one record. A format overrides this to add what is particular to it."""
        return Annotations.gather(self.tree.root, labelled)


def _sample_of(files: list[str]) -> Iterator[str]:
    """Yield a few of a folder's files to tell its format by. An empty one, for an image with no object, cannot tell."""
    sample = spread(files, _SAMPLED)
    yield from sample
    # The last may be a list of classes, which is never empty.
    if not any(os.path.lexists(file) and os.lstat(file).st_size for file in sample[:-1]):
        not_empty = [file for file in files if os.lstat(file).st_size]
        yield from spread(not_empty, _SAMPLED)
