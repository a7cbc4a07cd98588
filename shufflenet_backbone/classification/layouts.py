"""Where a classifier's images are, and what gives their classes: folders, a list or a table."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ..data.folders import NoSuchSplit
from ..data.membership import members
from ..data.pairing import ImageFinder
from ..data.problems import Problems, few
from ..data.split_names import choose_split, is_split_name, split_of
from ..data.tree import Tree, by_folder, name_of, stem_of
from ..errors import FileError
from ..weights import imagenet
from .label_files import Rows, read_list, read_table

# Folders of these names show that the data is for another task.
_IMAGE_FOLDERS = {"images", "imgs", "img", "img_dir", "jpegimages", "leftimg8bit"}
_LABEL_FOLDERS = {"annotations", "ann_dir", "labels", "masks", "imagesets", "segmentationclass", "gtfine"}
_NO_CLASS = {"unlabeled", "unlabelled", "_unlabeled", "no_label", "__ignore__"}  # as labelling tools write it
_PART_FOLDER = re.compile(r"(.*[\W_])?(images?|imgs?|part|batch)[\W_]*\d*", re.IGNORECASE)
_MOST_STRAYS = 3  # images beside a wrapping folder, such as a preview
_MOST_BESIDE_SPLITS = 20  # folders. Among more, Val_Kilmer is a class
_MOST_TABLES = 16  # in a folder


@dataclass
class Labelled:
    """One split's images, each with its class."""

    folder: str
    class_of: dict[str, str]
    unsplit: bool
    files: list[str] = field(default_factory=list)  # that gave the classes


class Layout:
    """``label_column`` names the column of a table that holds the classes."""

    def __init__(self, tree: Tree, label_column: str | None = None) -> None:
        self.tree, self.label_column = tree, label_column
        self._own, self._inner = by_folder(tree.images), defaultdict[str, dict[str, None]](dict)
        for folder in self._own:
            while folder != tree.root.as_posix():
                self._inner[parent := folder.rpartition("/")[0]][folder] = None
                folder = parent
        self.top = self._unwrapped(tree.root.as_posix(), self._wraps_the_splits)

    def inner(self, folder: str) -> list[str]:
        """The folders directly in it that have images, at any depth."""
        return sorted(self._inner[folder])

    def images_under(self, folder: str) -> list[str]:
        """At any depth."""
        return [
            *self._own.get(folder, ()),
            *(image for each in self.inner(folder) for image in self.images_under(each)),
        ]

    def _unwrapped(self, folder: str, is_wrapper: Callable[[str], bool]) -> str:
        while len(inner := self.inner(folder)) == 1 and len(self._own.get(folder, ())) <= _MOST_STRAYS:
            if not (self.inner(inner[0]) and is_wrapper(inner[0])):
                break
            folder = inner[0]
        return folder

    def _wraps_the_splits(self, folder: str) -> bool:
        return not split_of(name_of(folder)) or any(split_of(name_of(each)) for each in self.inner(folder))

    def _wraps_the_classes(self, folder: str) -> bool:
        """A split's one folder may also be its one class."""
        in_every_split = all(
            name_of(folder) in map(name_of, self.inner(each)) and len(self.inner(each)) == 1
            for _, each in self.split_folders
        )
        return bool(split_of(name_of(folder))) or (in_every_split and len(self.inner(folder)) > 1)

    @cached_property
    def split_folders(self) -> list[tuple[str | None, str]]:
        """None, where folders with such names are classes: valid and invalid, or bus and train."""
        folders = self.inner(self.top)
        named = [
            (split_of(name_of(each)), each)
            for each in folders
            if is_split_name(name_of(each)) or (self.inner(each) and len(folders) <= _MOST_BESIDE_SPLITS)
        ]
        named = [(split, folder) for split, folder in named if split]
        flat, others = not any(self.inner(folder) for _, folder in named), len(folders) - len(named)
        return [] if flat and others >= len(named) and not self.tables else named

    @cached_property
    def tables(self) -> dict[str, Rows]:
        """The CSV files that give images' classes."""
        groups = by_folder(self.tree.with_suffix(".csv", ".tsv")).values()
        files = [
            file
            for each in groups
            if len(each) <= _MOST_TABLES
            for file in each
            if "submission" not in name_of(file).lower()
        ]
        tables = {}
        for file in files:
            with suppress(FileError):
                if rows := read_table(file, self.finder, self.label_column):
                    tables[file] = rows
        return tables

    @cached_property
    def finder(self) -> ImageFinder:
        """Over the whole tree."""
        return ImageFinder(self.tree)

    def has_class_folders(self, folder: str) -> bool:
        """As opposed to none, or to parts of a download whose classes a table gives."""
        parts = all(_PART_FOLDER.fullmatch(name_of(each)) for each in self.inner(folder))
        return bool(self.inner(folder)) and not self.label_column and not (parts and self.tables)

    def folder_of(self, split: str) -> tuple[str | None, bool]:
        """The split's folder, and whether there is no validation split."""
        folders, unsplit = choose_split(self.split_folders or [(None, self.top)], split)
        if len(folders) > 1:
            raise self.tree.two_readings(folders[0], folders[1], f"be the {split} split")
        return (self._unwrapped(folders[0], self._wraps_the_classes) if folders else None), unsplit

    def title(self) -> str | None:
        """What gives the training images their classes, if anything does."""
        folder = self.folder_of("train")[0]
        if folder and self.has_class_folders(folder):
            names = {name_of(each).lower() for each in self.inner(folder)}
            return "class folders" if len(names) > 1 and not names & (_IMAGE_FOLDERS | _LABEL_FOLDERS) else None
        return "a CSV file" if self.tables else None

    def read(self, split: str, problems: Problems, wanted: Collection[str] = ()) -> Labelled:
        """The split's images, less those marked as having no class yet, unless that is a ``wanted`` class.

        Raise ``NoSuchSplit`` if the data lacks the split.
        """
        found = self._read_all(split, problems)
        names = set(found.class_of.values())
        marks = {name for name in names if name.lower() in _NO_CLASS and name not in wanted}
        # For a model that inspects the labels on bottles, "no_label" is a real class.
        is_about_labels = len(names) <= 2 or any("label" in name.lower() for name in names - marks)
        if marks and not is_about_labels:
            problems.note(found.folder, f"images marked {few(sorted(marks))} have no class yet, so they are left out")
            found.class_of = {image: name for image, name in found.class_of.items() if name not in marks}
        return found

    def _read_all(self, split: str, problems: Problems) -> Labelled:
        folder, unsplit = self.folder_of(split)
        train_folder = self.folder_of("train")[0]
        self._refuse_other_tasks(folder or self.top)
        if folder and self.has_class_folders(folder):
            return Labelled(folder, self._from_folders(folder, problems), unsplit)
        by_folders = bool(train_folder and self.has_class_folders(train_folder))
        if not by_folders and self.tables:
            return self._from_tables(split, problems)
        if folder is None or not self.images_under(folder):
            raise NoSuchSplit(
                self.tree.root, f"has no {split} images in a folder for each class, or with a CSV file of labels"
            )
        classes = list(map(name_of, self.inner(train_folder))) if by_folders and train_folder else []
        return self._from_list(folder, classes, unsplit, problems)

    def _refuse_other_tasks(self, folder: str) -> None:
        """Images beside labels, at that level or above, are not two classes."""
        all_folders = by_folder(self.tree.files)
        for above in (each.as_posix() for each in Path(folder, "_").parents if each.is_relative_to(self.tree.root)):
            names = {
                each[len(above) + 1 :].partition("/")[0].lower() for each in all_folders if each.startswith(f"{above}/")
            }
            if names & _IMAGE_FOLDERS and names & _LABEL_FOLDERS and not self.tables:
                listed = few(sorted(names & (_IMAGE_FOLDERS | _LABEL_FOLDERS)))
                if above == folder or not self.has_class_folders(folder):
                    raise FileError(above, f"holds {listed}, not classes; use a detection or a segmentation config")

    def _from_folders(self, folder: str, problems: Problems) -> dict[str, str]:
        first, *others = (list(map(name_of, self.inner(each))) for each in self.inner(folder))
        if first[1:] and others and all(other == first for other in others):
            if all(map(is_split_name, first)):
                raise FileError(
                    folder, f"has splits ({', '.join(first)}) inside its classes; put the classes inside the splits"
                )
            raise FileError(
                folder,
                f"its classes could be its folders or theirs ({', '.join(first[:3])}); name splits train and val",
            )
        for stray in self._own.get(folder, ()):
            problems.note(stray, "is in no class folder, so it is left out")
        return {image: name_of(each) for each in self.inner(folder) for image in self.images_under(each)}

    def _from_tables(self, split: str, problems: Problems) -> Labelled:
        named = {file: self.tree.splits.of_collection(file) for file in self.tables}
        files, unsplit = choose_split(((word, file) for file, word in named.items()), split)
        files = files if any(named.values()) else list(named)
        class_of, words = self._merged([self.tables[file] for file in files], problems)
        if not any(named.values()):
            images, unsplit, _ = members(self.tree, words, split, problems)
            class_of = {image: class_of[image] for image in images}
        return Labelled(self.tree.root.as_posix(), class_of, unsplit, files)

    def _from_list(self, folder: str, classes: list[str], unsplit: bool, problems: Problems) -> Labelled:
        """For a flat folder, such as ImageNet's val. A class may be given by its place among the training folders."""
        word = split_of(name_of(folder))
        lists = [
            file
            for file in self.tree.with_suffix(".txt")
            if stem_of(file) == name_of(folder)
            or (word and is_split_name(stem_of(file)) and split_of(stem_of(file)) == word)
        ]
        tables = [file for file in self.tables if self.tree.splits.of_collection(file) in (word, None)]
        if not (files := self.tree.nearest(lists + tables)):
            raise FileError(
                folder,
                f"has no class folders, and there is no list of labels, such as a CSV or {name_of(folder)}.txt",
            )
        rows = self.tables.get(files[0]) or read_list(files[0])
        known = classes or (imagenet.class_ids() if word == "val" else [])
        if known:
            rows = rows.among(known)
        images = self.images_under(folder)
        class_of, _ = self._merged([rows], problems, ImageFinder(self.tree, images))
        for unlisted in (image for image in images if image not in class_of):
            problems.note(unlisted, f"is not in {name_of(files[0])}, so it is left out")
        return Labelled(folder, class_of, unsplit, files[:1])

    def _merged(
        self, sources: Sequence[Rows], problems: Problems, finder: ImageFinder | None = None
    ) -> tuple[dict[str, str], dict[str, str | None]]:
        """Each image's class, and its split if its row or its path gives one."""
        class_of, words, first_file = dict[str, str](), dict[str, str | None](), dict[str, str]()
        for rows in sources:
            if rows.doubt:
                raise FileError(rows.file, rows.doubt)
            problems.settle(rows.faults, len(rows.images))
            images = (finder or self.finder).find_all(rows.images, rows.file, self.tree.splits.of_collection(rows.file))
            for image, name, word in zip(images, rows.classes, rows.splits, strict=True):
                if class_of.setdefault(image, name) != name:
                    if first_file[image] != rows.file:
                        raise self.tree.two_readings(first_file[image], rows.file, "give the classes")
                    raise FileError(rows.file, f"gives {name_of(image)!r} a second class")
                words[image], first_file[image] = word or self.tree.splits.of_file(image), rows.file
        return class_of, words
