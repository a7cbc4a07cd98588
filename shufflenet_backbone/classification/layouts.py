"""This module finds where a classifier's images are, and what gives their classes: folders, a list or a table."""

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
from ..data.tree import Tree, by_folder, name_of, parent_of, stem_of
from ..errors import FileError
from ..weights import imagenet
from .label_files import Rows, read_list, read_table

# Folders of these names show that the data is for another task.
_IMAGE_FOLDERS = {"images", "imgs", "img", "img_dir", "jpegimages", "leftimg8bit"}
_LABEL_FOLDERS = {"annotations", "ann_dir", "labels", "masks", "imagesets", "segmentationclass", "gtfine"}
_OTHER_TASK_FOLDERS = _IMAGE_FOLDERS | _LABEL_FOLDERS
_NO_CLASS = {"unlabeled", "unlabelled", "_unlabeled", "no_label", "__ignore__"}  # as labelling tools write it
_PART_FOLDER = re.compile(r"(.*[\W_])?(images?|imgs?|part|batch)[\W_]*\d*", re.IGNORECASE)
_MOST_STRAYS = 3  # images beside a wrapping folder, such as a preview
_MOST_BESIDE_SPLITS = 20  # folders. Among more, Val_Kilmer is a class
_MOST_TABLES = 16  # in a folder


@dataclass
class Labelled:
    """These are one split's images, each with its class."""

    folder: str
    class_of: dict[str, str]  # by image
    unsplit: bool  # there is no validation split
    files: list[str] = field(default_factory=list)  # that gave the classes


class Layout:
    """This works out how a data set for classification is arranged, and reads its splits.

    A wrapper is a folder that only holds another, as unpacking an archive leaves. Wrappers are looked through.

    Args:
        tree: The data set's files.
        label_column: The heading of the column of a table that holds the classes, where that is not plain.
    """

    def __init__(self, tree: Tree, label_column: str | None = None) -> None:
        self.tree = tree
        self.label_column = label_column
        self._images_in = by_folder(tree.images)
        self._subfolders: defaultdict[str, set[str]] = defaultdict(set)
        root = tree.root.as_posix()
        for folder in self._images_in:
            while folder != root:
                self._subfolders[parent_of(folder)].add(folder)
                folder = parent_of(folder)
        self.top = self._unwrapped(root, self._wraps_the_splits)

    def inner(self, folder: str) -> list[str]:
        """Return the folders directly in ``folder`` that have images, at any depth."""
        return sorted(self._subfolders[folder])

    def _inner_names(self, folder: str) -> list[str]:
        return [name_of(subfolder) for subfolder in self.inner(folder)]

    def images_under(self, folder: str) -> list[str]:
        """Return the images in ``folder``, at any depth."""
        images = list(self._images_in.get(folder, ()))
        for subfolder in self.inner(folder):
            images += self.images_under(subfolder)
        return images

    def _unwrapped(self, folder: str, is_wrapper: Callable[[str], bool]) -> str:
        """Go down from a folder for as long as all that it holds is one wrapper."""
        while len(self.inner(folder)) == 1 and len(self._images_in.get(folder, ())) <= _MOST_STRAYS:
            [subfolder] = self.inner(folder)
            if not self.inner(subfolder) or not is_wrapper(subfolder):
                break
            folder = subfolder
        return folder

    def _wraps_the_splits(self, folder: str) -> bool:
        """Return whether a lone folder is a wrapper. One with a split's name is only if it has splits inside."""
        return not split_of(name_of(folder)) or any(split_of(name) for name in self._inner_names(folder))

    def _wraps_the_classes(self, folder: str) -> bool:
        """Return whether a split's lone folder is a wrapper, as in ``train/train``, and not the split's one class."""
        name = name_of(folder)
        if split_of(name):
            return True
        is_in_every_split = all(self._inner_names(split_folder) == [name] for split_folder in self.split_folders)
        return is_in_every_split and len(self.inner(folder)) > 1

    @cached_property
    def split_folders(self) -> dict[str, str]:
        """Return the split of each folder that is one.

        There are none where folders with such names are classes: valid and invalid, or bus and train.
        """
        folders = self.inner(self.top)
        split_by_folder = {}
        for folder in folders:
            split = split_of(name_of(folder))
            may_be_loosely_named = bool(self.inner(folder)) and len(folders) <= _MOST_BESIDE_SPLITS
            if split and (is_split_name(name_of(folder)) or may_be_loosely_named):
                split_by_folder[folder] = split
        are_flat = not any(self.inner(folder) for folder in split_by_folder)
        are_at_most_half = 2 * len(split_by_folder) <= len(folders)
        if are_flat and are_at_most_half and not self.tables:
            return {}
        return split_by_folder

    @cached_property
    def tables(self) -> dict[str, Rows]:
        """Return the rows of each CSV file that gives images' classes."""
        tables = {}
        for files in by_folder(self.tree.with_suffix(".csv", ".tsv")).values():
            if len(files) > _MOST_TABLES:
                continue
            for file in files:
                if "submission" in name_of(file).lower():  # Kaggle's example of an answer has made-up classes
                    continue
                with suppress(FileError):
                    rows = read_table(file, self.finder, self.label_column)
                    if rows:
                        tables[file] = rows
        return tables

    @cached_property
    def finder(self) -> ImageFinder:
        """Return a finder for all of the tree's images."""
        return ImageFinder(self.tree)

    def has_class_folders(self, folder: str) -> bool:
        """Return whether the folders in ``folder`` are classes, and not parts of a download that a table labels."""
        names = self._inner_names(folder)
        if not names or self.label_column:
            return False
        are_parts = all(_PART_FOLDER.fullmatch(name) for name in names)
        return not (are_parts and self.tables)

    def folder_of(self, split: str) -> tuple[str | None, bool]:
        """Return the folder of ``split``, or None if it has none, and whether there is no validation split."""
        if self.split_folders:
            folders, unsplit = choose_split(self.split_folders, split)
        else:
            folders, unsplit = choose_split({self.top: None}, split)
        if not folders:
            return None, unsplit
        if len(folders) > 1:
            raise self.tree.two_readings(folders[0], folders[1], f"be the {split} split")
        return self._unwrapped(folders[0], self._wraps_the_classes), unsplit

    def title(self) -> str | None:
        """Return, in words, what gives the training images their classes; or None if nothing does."""
        folder, _ = self.folder_of("train")
        if folder and self.has_class_folders(folder):
            names = {name.lower() for name in self._inner_names(folder)}
            return "class folders" if len(names) > 1 and names.isdisjoint(_OTHER_TASK_FOLDERS) else None
        return "a CSV file" if self.tables else None

    def read(self, split: str, problems: Problems, wanted: Collection[str] = ()) -> Labelled:
        """Return a split's images, less those marked as having no class yet. Raise ``NoSuchSplit`` if there is none.

        Args:
            split: ``"train"``, ``"val"`` or ``"test"``.
            problems: Where to report what is wrong or left out.
            wanted: Names that are classes even if they look like such a mark.
        """
        labelled = self._read_all(split, problems)
        names = set(labelled.class_of.values())
        marks = {name for name in names if name.lower() in _NO_CLASS and name not in wanted}
        # For a model that inspects the labels on bottles, "no_label" is a real class.
        is_about_labels = len(names) <= 2 or any("label" in name.lower() for name in names - marks)
        if marks and not is_about_labels:
            cause = f"images marked {few(sorted(marks))} have no class yet, so they are left out"
            problems.note(labelled.folder, cause)
            labelled.class_of = {image: name for image, name in labelled.class_of.items() if name not in marks}
        return labelled

    def _read_all(self, split: str, problems: Problems) -> Labelled:
        folder, unsplit = self.folder_of(split)
        train_folder, _ = self.folder_of("train")
        self._refuse_other_tasks(folder or self.top)
        if folder and self.has_class_folders(folder):
            return Labelled(folder, self._from_folders(folder, problems), unsplit)
        classes_of_training_folders = []
        if train_folder and self.has_class_folders(train_folder):
            classes_of_training_folders = self._inner_names(train_folder)
        elif self.tables:
            return self._from_tables(split, problems)
        if folder is None or not self.images_under(folder):
            raise NoSuchSplit(
                self.tree.root, f"has no {split} images in a folder for each class, or with a CSV file of labels"
            )
        return self._from_list(folder, classes_of_training_folders, unsplit, problems)

    def _refuse_other_tasks(self, folder: str) -> None:
        """Raise if the folder, or one above it, has images beside labels. Those are not two classes."""
        folders_with_files = by_folder(self.tree.files)
        for path in (Path(folder), *Path(folder).parents):
            if not path.is_relative_to(self.tree.root):
                break
            prefix = f"{path.as_posix()}/"
            below = [other.removeprefix(prefix) for other in folders_with_files if other.startswith(prefix)]
            names = {relative.partition("/")[0].lower() for relative in below}
            if names.isdisjoint(_IMAGE_FOLDERS) or names.isdisjoint(_LABEL_FOLDERS) or self.tables:
                continue
            if path.as_posix() == folder or not self.has_class_folders(folder):
                listed = few(sorted(names & _OTHER_TASK_FOLDERS))
                cause = f"holds {listed}, not classes; use a detection or a segmentation config"
                raise FileError(path.as_posix(), cause)

    def _from_folders(self, folder: str, problems: Problems) -> dict[str, str]:
        """Return each image's class, which is the name of the subfolder that it is under."""
        self._check_classes_are_outermost(folder)
        for stray in self._images_in.get(folder, ()):
            problems.note(stray, "is in no class folder, so it is left out")
        class_of: dict[str, str] = {}
        for class_folder in self.inner(folder):
            class_of |= dict.fromkeys(self.images_under(class_folder), name_of(class_folder))
        return class_of

    def _check_classes_are_outermost(self, folder: str) -> None:
        """Raise if every subfolder has the same folders inside, since those may then be the classes or the splits."""
        names, *other_names = [self._inner_names(subfolder) for subfolder in self.inner(folder)]
        if len(names) < 2 or not other_names or any(other != names for other in other_names):
            return
        if all(is_split_name(name) for name in names):
            cause = f"has splits ({', '.join(names)}) inside its classes; put the classes inside the splits"
        else:
            cause = f"its classes could be its folders or theirs ({', '.join(names[:3])}); name splits train and val"
        raise FileError(folder, cause)

    def _from_tables(self, split: str, problems: Problems) -> Labelled:
        """Read the tables that are named for the split. If none is named for any, each image's row or path tells."""
        root = self.tree.root.as_posix()
        split_by_file = {file: self.tree.splits.of_collection(file) for file in self.tables}
        if any(split_by_file.values()):
            files, unsplit = choose_split(split_by_file, split)
            class_of, _ = self._merged([self.tables[file] for file in files], problems, self.finder)
            return Labelled(root, class_of, unsplit, files)
        class_of, split_by_image = self._merged(list(self.tables.values()), problems, self.finder)
        images, unsplit, _ = members(self.tree, split_by_image, split, problems)
        return Labelled(root, {image: class_of[image] for image in images}, unsplit, list(self.tables))

    def _from_list(self, folder: str, classes: Sequence[str], unsplit: bool, problems: Problems) -> Labelled:
        """Read a flat folder, such as ImageNet's val. Its list may give a class by its index among ``classes``."""
        file = self._list_for(folder)
        rows = self.tables.get(file) or read_list(file)
        if not classes and split_of(name_of(folder)) == "val":
            classes = imagenet.class_ids()
        if classes:
            rows = rows.among(classes)
        images = self.images_under(folder)
        class_of, _ = self._merged([rows], problems, ImageFinder(self.tree, images))
        for image in images:
            if image not in class_of:
                problems.note(image, f"is not in {name_of(file)}, so it is left out")
        return Labelled(folder, class_of, unsplit, [file])

    def _list_for(self, folder: str) -> str:
        """Return the text file or the table, nearest the root, that labels a flat folder."""
        name = name_of(folder)
        split = split_of(name)

        def is_named_for_folder(file: str) -> bool:
            stem = stem_of(file)
            return stem == name or (is_split_name(stem) and split_of(stem) == split)

        lists = [file for file in self.tree.with_suffix(".txt") if is_named_for_folder(file)]
        tables = [file for file in self.tables if self.tree.splits.of_collection(file) in (split, None)]
        files = self.tree.nearest(lists + tables)
        if not files:
            cause = f"has no class folders, and there is no list of labels, such as a CSV or {name}.txt"
            raise FileError(folder, cause)
        return files[0]

    def _merged(
        self, sources: Sequence[Rows], problems: Problems, finder: ImageFinder
    ) -> tuple[dict[str, str], dict[str, str | None]]:
        """Return each image's class, and its split if its row or its path gives one."""
        class_of: dict[str, str] = {}
        split_by_image = {}
        file_by_image: dict[str, str] = {}
        for rows in sources:
            if rows.doubt:
                raise FileError(rows.file, rows.doubt)
            problems.settle(rows.faults, len(rows.images))
            images = finder.find_all(rows.images, rows.file, self.tree.splits.of_collection(rows.file))
            for image, name, split in zip(images, rows.classes, rows.splits, strict=True):
                if image in class_of and class_of[image] != name:
                    if file_by_image[image] != rows.file:
                        raise self.tree.two_readings(file_by_image[image], rows.file, "give the classes")
                    raise FileError(rows.file, f"gives {name_of(image)!r} a second class")
                class_of[image] = name
                split_by_image[image] = split or self.tree.splits.of_file(image)
                file_by_image[image] = rows.file
        return class_of, split_by_image
