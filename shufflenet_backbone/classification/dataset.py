"""A folder for each class, or ImageNet's flat validation folder with a list of labels."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from ..data.dataset import LabelledImages, pack_paths
from ..data.folders import (
    choose_split,
    files_in,
    files_under,
    is_split_name,
    match_key,
    read_lines,
    split_of,
    subfolders,
)
from ..data.images import SUFFIXES, check_image
from ..errors import FileError
from ..weights import imagenet

Labelled = list[tuple[str, str]]  # path and class name


@DATASETS.register_module()
class ClassFolders(LabelledImages):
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
            raise FileError(self.root, f"has no {self.split} folder. {self.expected_layouts()}")
        train_folder = next((path for name, path in named if name == "train"), None)
        found = self._from_folders(folder) if subfolders(folder) else self._from_list(folder, train_folder)
        names = sorted({name for _, name in found})
        label_of = dict(zip(names, self.label_table(names, folder), strict=True))
        if unsplit:
            found = [found[row] for row in self.share_of_unsplit([path for path, _ in found])]
        found = [(path, name) for path, name in found if label_of[name] >= 0]
        for path, _ in self.checking(found, len(found)):
            with self.problems.collected():
                check_image(path)
        self.paths = pack_paths(path for path, _ in found)
        self.labels = np.array([label_of[name] for _, name in found], np.int32)

    def _from_folders(self, folder: Path) -> Labelled:
        first, *others = ([inner.name for inner in subfolders(each)] for each in subfolders(folder))
        if first[1:] and all(other == first for other in others):
            raise FileError(
                folder,
                f"its classes could be its folders or theirs ({', '.join(first[:3])}); name splits train and val",
            )
        for stray in files_in(folder, *SUFFIXES):
            self.problems.note(stray, "is in no class folder, so it is left out")
        return [(path, each.name) for each in subfolders(folder) for path in files_under(each)]

    def _from_list(self, folder: Path, train_folder: Path | None) -> Labelled:
        """Each line is a file and its class: a training folder's name, or its place among them."""
        images = {match_key(image.stem): os.fspath(image) for image in files_in(folder, *SUFFIXES)}
        if not images:
            return []
        names = f"{folder.name}.txt", f"meta/{folder.name}.txt", f"LOC_{folder.name}_solution.csv"
        listing = next((self.root / name for name in names if (self.root / name).is_file()), None)
        if listing is None:
            raise FileError(folder, f"has no class folders, and there is no list of labels: {', '.join(names)}")
        classes = [each.name for each in subfolders(train_folder)] if train_folder else imagenet.class_ids()
        class_of = {str(index): name for index, name in enumerate(classes)} | {name: name for name in classes}
        pattern = r"(.+?),(\S+).*" if listing.suffix == ".csv" else r"(.+?)[\s,;]+([^\s,;]+)"
        found = []
        for number, line in read_lines(listing)[listing.suffix == ".csv" :]:
            fields = re.fullmatch(pattern, line)
            if fields is None or fields[2] not in class_of:
                raise FileError(listing, f"line {number} should be a file and one of the classes, not {line!r}")
            stem = Path(match_key(fields[1])).stem
            found.append((images.get(stem, str(folder / fields[1])), class_of[fields[2]]))
        for unlisted in sorted(set(images.values()) - {path for path, _ in found}):
            self.problems.note(unlisted, f"is not in {listing.name}, so it is left out")
        return found

    def labels_of(self, index: int) -> dict[str, Any]:
        return dict(label=int(self.labels[index]))

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))
