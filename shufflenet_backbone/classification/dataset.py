"""A folder for each class, or ImageNet's flat validation folder with a list of labels."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from ..data.dataset import LabelledImages
from ..data.folders import (
    NoSuchSplit,
    choose_split,
    files_under,
    images_in,
    is_split_name,
    match_key,
    read_lines,
    split_of,
    subfolders,
)
from ..data.problems import few, quoted
from ..errors import FileError
from ..weights import imagenet

Labelled = list[tuple[str, str]]  # path and class name

# Folders of these names show that the data is for another task.
_IMAGE_FOLDERS = {"images", "imgs", "img", "img_dir", "jpegimages", "leftimg8bit"}
_LABEL_FOLDERS = {"annotations", "ann_dir", "labels", "masks", "imagesets", "segmentationclass", "gtfine"}


@DATASETS.register_module()
class ClassFolders(LabelledImages):
    """Classification data in a folder for each class, or in a flat folder with a list of labels."""

    LAYOUTS = "train/CLASS/*.jpg, or CLASS/*.jpg"

    def __init__(self, **common: Any) -> None:
        self.labels = np.empty(0, np.int32)
        super().__init__(**common)

    def read(self) -> None:
        named = [
            (split, folder)
            for folder in subfolders(self.root)
            if (split := split_of(folder.name)) and (is_split_name(folder.name) or subfolders(folder))
        ]
        if len(named) == 1 and len(subfolders(self.root)) > 2 and not subfolders(named[0][1]):
            named = []  # a class that happens to be called "train"
        folder, unsplit = choose_split([*named, (None, self.root)], self.split)
        if folder is None:
            raise NoSuchSplit(self.root, f"has no {self.split} folder. {self.expected_layouts()}")
        train_folder = next((path for name, path in named if name == "train"), None)
        found = self._from_folders(folder) if subfolders(folder) else self._from_list(folder, train_folder)
        names = sorted({name for _, name in found})
        label_of = dict(zip(names, self.label_table(names, folder), strict=True))
        usable = self.take_images([path for path, _ in found], unsplit)
        self.labels = np.array([label_of[name] for _, name in found], np.int32)
        self.keep(np.flatnonzero(usable & (self.labels >= 0)))

    def _from_folders(self, folder: Path) -> Labelled:
        names = {each.name.lower() for each in subfolders(folder)}
        if names & _IMAGE_FOLDERS and names & _LABEL_FOLDERS:
            listed = few(sorted(each.name for each in subfolders(folder)))
            raise FileError(folder, f"holds {listed}, not classes; use a detection or a segmentation config")
        first, *others = ([inner.name for inner in subfolders(each)] for each in subfolders(folder))
        if first[1:] and all(other == first for other in others):
            raise FileError(
                folder,
                f"its classes could be its folders or theirs ({', '.join(first[:3])}); name splits train and val",
            )
        for stray in images_in(folder):
            self.problems.note(stray, "is in no class folder, so it is left out")
        return [(path, each.name) for each in subfolders(folder) for path in files_under(each)]

    def _from_list(self, folder: Path, train_folder: Path | None) -> Labelled:
        """Each line is a file and its class: a training folder's name, or its place among them."""
        images = {match_key(image.stem): os.fspath(image) for image in images_in(folder)}
        if not images:
            return []
        names = f"{folder.name}.txt", f"meta/{folder.name}.txt", f"LOC_{folder.name}_solution.csv"
        listing = next((self.root / name for name in names if (self.root / name).is_file()), None)
        if listing is None:
            raise FileError(folder, f"has no class folders, and there is no list of labels: {', '.join(names)}")
        classes = [each.name for each in subfolders(train_folder)] if train_folder else imagenet.class_ids()
        class_of = {str(index): name for index, name in enumerate(classes)} | {name: name for name in classes}
        pattern = r"(.+?),(\S+).*" if listing.suffix == ".csv" else r"(.*[^\s,;])[\s,;]+([^\s,;]+)"
        found: dict[str, str] = {}
        for number, line in read_lines(listing)[listing.suffix == ".csv" :]:
            fields = re.fullmatch(pattern, line)
            if fields is None or fields[2] not in class_of:
                raise FileError(listing, f"line {number} should be a file and one of the classes, not {quoted(line)}")
            path = images.get(Path(match_key(fields[1])).stem, str(folder / fields[1]))
            if found.setdefault(path, class_of[fields[2]]) != class_of[fields[2]]:
                raise FileError(listing, f"line {number} gives {quoted(fields[1])} a second class")
        for unlisted in sorted(set(images.values()) - found.keys()):
            self.problems.note(unlisted, f"is not in {listing.name}, so it is left out")
        return list(found.items())

    def labels_of(self, index: int) -> dict[str, object]:
        return dict(label=int(self.labels[index]))

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))

    def strata(self) -> np.ndarray:
        return self.labels

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.labels = self.labels[rows]
