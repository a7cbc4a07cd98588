"""This module reads YOLO's format, which has a text file for each image, and often a data.yaml."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from ...errors import FileError
from ..folders import MAX_LINE, exists, files_under, read_lines, read_start
from ..membership import listed_images
from ..problems import Problems, quoted
from ..split_names import choose_split, split_of
from ..tree import name_of, parent_of, spread, stem_of
from . import yolo_names, yolo_rows, yolo_yaml
from .annotations import UNKNOWN_SIZE, Annotations, LabelledImage, Labels, Shape
from .arrangements import FilePerImage
from .box_checks import CENTRE_AND_SIZE

MAX_LABEL_BYTES = 16 << 20  # for one image
_SAMPLED_FILES = 500  # to learn whether the labels are polygons
_SAMPLED_LINES = 5  # to learn whether a text file has labels


class Yolo(FilePerImage):
    """This reads YOLO's labels. Rows may be polygons, or boxes that go on to keypoints, a confidence or a track."""

    title = "YOLO"
    suffixes = (".txt",)

    @cached_property
    def description(self) -> yolo_yaml.Description | None:
        """Return what the data set's data.yaml says, or None if it has none."""
        return yolo_yaml.find(self.tree)

    @cached_property
    def name_lists(self) -> list[str]:
        """Return the text files that list the classes."""
        files = [file for file in self.tree.files if yolo_names.FILE_NAME.fullmatch(name_of(file).lower())]
        return [file for file in files if not self._is_label_file(file)]

    @cached_property
    def names(self) -> dict[int, str] | None:
        """Return the name of each class by its number, or None if nothing lists the classes."""
        return yolo_names.class_names(self.tree, self.name_lists, self.description)

    def find_files(self) -> list[str]:
        files = super().find_files()
        if not files and self.description and self.description.entries:
            return [self.description.file]  # the labels may lie outside the tree, where it says
        return files

    def is_standard(self) -> bool:
        return self.description is not None

    def has_outlines(self) -> bool:
        try:
            rows = [row for file in spread(self.files, _SAMPLED_FILES) for row in self.parse(file).shapes]
            return not self._are_boxes(rows)
        except FileError:
            return True  # reading will say what is wrong

    def recognises(self, file: str) -> bool:
        first_lines = read_start(Path(file)).splitlines()[:_SAMPLED_LINES]
        return any(yolo_rows.ROW_START.match(line) for line in first_lines)

    def read(self, split: str, problems: Problems) -> Annotations:
        sources = self._sources(split, problems)
        if "train" in sources:
            annotations = self._read_sources(sources, split, problems)
        else:
            annotations = super().read(split, problems)
        is_named_by_yaml = self.description is not None and self.description.named
        if split == "train" and not is_named_by_yaml and 0 not in annotations.boxes["label"]:
            # No label has the number 0, so a blank first line may be what stands for it.
            for file in self.name_lists:
                yolo_names.check_first_line(file)
        return annotations

    def _sources(self, split: str, problems: Problems) -> dict[str, list[Path]]:
        """Return the folders and lists of images that the data.yaml gives for each split that is here."""
        sources: dict[str, list[Path]] = {}
        if self.description is None:
            return sources
        for key, entries in self.description.entries.items():
            its_split = split_of(key)
            assert its_split is not None  # only such keys have entries
            located = yolo_yaml.locate(entries, self.description, self.tree)
            if located:
                sources.setdefault(its_split, located)
                continue
            # The entry is wrong, but a folder may still have the split's name.
            folders = {parent_of(image) for image in self.tree.images if self.tree.splits.of_file(image) == its_split}
            if folders and its_split != "train":
                sources[its_split] = [Path(folder) for folder in self.tree.nearest(sorted(folders))]
            elif split == "train" and its_split == "val":
                problems.note(self.description.file, f"names {quoted(entries[0])} for validation, which is not here")
        return sources

    def _read_sources(self, sources_by_split: dict[str, list[Path]], split: str, problems: Problems) -> Annotations:
        """Read a split from the folders and lists that the data.yaml gives."""
        chosen, unsplit = choose_split({name: name for name in sources_by_split}, split)
        if not chosen:
            raise self._no_such_split(split)
        sources = sources_by_split[chosen[0]]
        images: list[str] = []
        for source in sources:
            images += files_under(source) if source.is_dir() else self._images_listed_in(source, problems)
        images = [image for image in images if not self._is_ignored(image)]

        file_of = {}
        for image in images:
            file = _usual_label_file(image)
            if file:
                file_of[image] = file
        are_whole_folders = all(source.is_dir() for source in sources)
        if len(file_of) < len(images) or are_whole_folders:
            self._match_the_rest(images, file_of, are_whole_folders, problems)
        if images and not file_of:
            raise FileError(sources[0], f"has {len(images):,} {split} images, but no label file has the name of any")
        return replace(self.read_images(images, file_of, problems), unsplit=unsplit)

    def _is_ignored(self, image: str) -> bool:
        return self.tree.ignores(image) or self.tree.ignores(parent_of(image))

    def _images_listed_in(self, listing: Path, problems: Problems) -> list[str]:
        """Return the images that a list such as train.txt names: by their paths if all exist, or else by name."""
        paths = [yolo_yaml.resolve(line, listing.parent, self.tree.root) for _, line in read_lines(listing)]
        if all(exists(path) for path in paths):
            return [path.as_posix() for path in paths]
        return listed_images(self.finder, [str(listing)], problems)

    def _match_the_rest(
        self, images: Sequence[str], file_of: dict[str, str], are_whole_folders: bool, problems: Problems
    ) -> None:
        """Add to ``file_of`` the label files that are not where Ultralytics would look, by their names.

        If the images are whole folders, a label file that is left over has lost its image, and is reported.
        """
        wanted_images = set(images)
        used_files = set(file_of.values())
        label_folders = {parent_of(file) for file in used_files}
        for file in self.files:
            is_elsewhere = bool(label_folders) and parent_of(file) not in label_folders
            if file in used_files or is_elsewhere:
                continue
            image = self.finder.for_label(file)
            if image is None:
                if are_whole_folders and label_folders and self._is_label_file(file):
                    problems.refuse(file, "has labels, but its image is missing")
            elif image in wanted_images:
                file_of.setdefault(image, file)

    def parse(self, file: str) -> Labels:
        """Return the rows of ``file``. Each shape's ``box`` is still its row's numbers, until ``gathered`` has all."""
        labels = Labels(UNKNOWN_SIZE, [], [])
        for number, line in read_lines(Path(file), MAX_LINE, MAX_LABEL_BYTES):
            try:
                labels.shapes.append(self._row(line))
            except ValueError as error:
                labels.faults.append(f"line {number} {error}")
        return labels

    def _row(self, line: str) -> Shape:
        class_number, values = yolo_rows.numbers_in(line)
        return Shape(yolo_names.name_for(class_number, self.names), yolo_rows.fractions_among(values))

    def gathered(self, labelled: list[LabelledImage]) -> Annotations:
        rows = [row for entry in labelled for row in entry.labels.shapes]
        are_boxes = self._are_boxes(rows)
        for entry in labelled:
            entry.labels.shapes[:] = [yolo_rows.shape_of(row, are_boxes) for row in entry.labels.shapes]
        classes = list(self.names.values()) if self.names else sorted({row.name for row in rows}, key=int)
        source = self.description.file if self.description else self.tree.root
        return replace(Annotations.gather(source, labelled, classes), written_as=CENTRE_AND_SIZE, relative=True)

    def _are_boxes(self, rows: Sequence[Shape]) -> bool:
        long_rows = [np.asarray(row.box) for row in rows if len(row.box) > 4]
        return yolo_rows.start_with_boxes(long_rows, self.description, self.tree.root)


def _usual_label_file(image: str) -> str | None:
    """Return the image's label file if it is where Ultralytics looks, or beside the image."""
    beside = f"{parent_of(image)}/{stem_of(image)}.txt"
    in_labels_folder = re.sub(r"^(.*/)?images/", r"\1labels/", beside, flags=re.IGNORECASE)
    for file in (in_labels_folder, beside):
        if os.path.lexists(file):
            return file
    return None
