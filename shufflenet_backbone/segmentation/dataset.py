"""Images with index masks, checked against each other and the classes."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from ..data.cores import usable_cores
from ..data.dataset import LabelledImages, pack_paths
from ..data.folders import by_stem, read_lines, split_folder, subfolder
from ..data.images import Orientation, check_image, read_indices
from ..errors import FileError
from . import cityscapes
from .result import IGNORE

IMAGE_FOLDERS = ("images", "img_dir", "imgs", "img", "jpegimages")
MASK_FOLDERS = ("masks", "ann_dir", "segmentationclass", "annotations", "labels")
CLASS_LISTS = ("classes.txt", "class_names.txt", "labels.txt")
VOID_NAMES = ("void", "ignore", "__ignore__", "unlabeled", "unlabelled")
UNLISTED = -1  # in a table from mask values to labels

Pairs = list[tuple[str, str]]


@DATASETS.register_module()
class MaskData(LabelledImages):
    """Cityscapes as downloaded, or images and masks of the same names.

    Args:
        mask_classes: The class of each mask value, from 0, for data with no classes.txt. 255 and any class
            named "void" are ignored in training and scoring.
        white_is_a_class: 255 is the second of two classes. By default, so if the masks hold only 0 and 255.
    """

    LAYOUTS = (
        "Cityscapes (leftImg8bit/ and gtFine/), and images/train with masks/train, train/images with "
        "train/masks, or images/ with masks/"
    )

    def __init__(
        self, mask_classes: Sequence[str] | None = None, white_is_a_class: bool | None = None, **common: Any
    ) -> None:
        self.mask_classes, self.white_is_a_class = list(mask_classes or ()), white_is_a_class
        self.pixel_counts = np.zeros(0, np.int64)
        super().__init__(**common)

    def read(self) -> None:
        if image_root := cityscapes.find_folder(self.root, "leftImg8bit"):
            pairs = self._read_cityscapes(image_root)
        else:
            pairs = self._read_folders()
        self.paths, self.masks = (pack_paths(image for image, _ in pairs), pack_paths(mask for _, mask in pairs))
        self.turns = np.zeros((len(pairs), 3), bool)  # each mask's Orientation
        with ThreadPoolExecutor(usable_cores()) as pool:
            histograms = np.array(list(self.checking(pool.map(self._check, range(len(pairs)), pairs), len(pairs))))
        histograms = histograms.reshape(-1, 256)
        if self.white_is_a_class is None:
            self.white_is_a_class = len(self.mask_classes) == 2 and not histograms[:, 1:255].any()
        if self.white_is_a_class:
            self.tables[0, 255] = self.tables[0, 1]

        totals = np.zeros(256, np.int64)
        for (_, mask), histogram in zip(pairs, histograms, strict=True):
            table = self._table_of(mask)
            if len(unlisted := np.flatnonzero((histogram > 0) & (table == UNLISTED))):
                self.problems.error(mask, f"has values that no class has: {unlisted[:8].tolist()}")
            np.add.at(totals, table.astype(np.uint8), histogram)
        self.pixel_counts = totals[: len(self.classes)]
        if pairs and self.split != "test" and not self.pixel_counts.any() and not self.problems.errors:
            raise FileError(Path(pairs[0][1]).parent, "every pixel of every mask is ignored")

    def _read_cityscapes(self, image_root: Path) -> Pairs:
        if (mask_root := cityscapes.find_folder(self.root, "gtFine")) is None:
            raise FileError(self.root, "has leftImg8bit but no gtFine")
        name_of = {label_id: name for name, label_id in cityscapes.LABEL_IDS.items()}
        self.mask_classes = list(cityscapes.LABEL_IDS)
        by_label_id = [name_of.get(label_id, "void") for label_id in range(cityscapes.LABEL_ID_COUNT)]
        self.tables = self._make_tables(mask_root, self.mask_classes, by_label_id)
        return cityscapes.pairs(image_root, mask_root, self.split)

    def _read_folders(self) -> Pairs:
        images, masks, unsplit = self._find_folders()
        source = next((self.root / name for name in CLASS_LISTS if (self.root / name).is_file()), None)
        self.mask_classes = [line for _, line in read_lines(source)] if source else self.mask_classes or self.classes
        if self.mask_classes[:1] == ["__ignore__"]:  # labelme numbers it -1
            self.mask_classes = self.mask_classes[1:]
        if not self.mask_classes:
            raise FileError(self.root, "needs a classes.txt, with the name of each mask value on a line, from 0")
        self.classes = [name for name in self.classes if name.lower() not in VOID_NAMES]
        self.tables = self._make_tables(source or masks, self.mask_classes)

        image_of, mask_of = by_stem(images), by_stem(masks)
        for ending in ("_mask", "_label", "_gt"):
            if all(stem.endswith(ending) for stem in mask_of) and not mask_of.keys() & image_of.keys():
                mask_of = {stem.removesuffix(ending): mask for stem, mask in mask_of.items()}
        for stem in sorted(mask_of.keys() - image_of.keys()):
            self.problems.error(mask_of[stem], f"has no image in {images}")
        pairs = [(image, mask_of.get(stem, f"{masks}/{stem}.png")) for stem, image in image_of.items()]
        return [pairs[row] for row in self.share_of_unsplit(list(image_of.values()))] if unsplit else pairs

    def _find_folders(self) -> tuple[Path, Path, bool]:
        def pick(parent: Path | None) -> tuple[Path | None, bool]:
            return split_folder(parent, self.split) if parent else (None, False)

        if subfolder(self.root, IMAGE_FOLDERS):
            (images, unsplit), (masks, _) = (pick(subfolder(self.root, n)) for n in (IMAGE_FOLDERS, MASK_FOLDERS))
        else:
            folder, unsplit = pick(self.root)
            images, masks = (folder and subfolder(folder, names) for names in (IMAGE_FOLDERS, MASK_FOLDERS))
        if images is None or masks is None:
            raise FileError(self.root, f"has no {self.split} images and masks. {self.expected_layouts()}")
        return images, masks, unsplit

    def _make_tables(self, source: Path, *numberings: Sequence[str]) -> np.ndarray:
        """For each numbering of the classes, a table from mask values to labels."""
        if len(numberings[0]) > IGNORE:
            raise FileError(source, f"has more than {IGNORE} classes")
        names = [name for name in numberings[0] if name.lower() not in VOID_NAMES]
        label_of = {n: label for n, label in zip(names, self.label_table(names, source), strict=True) if label >= 0}
        tables = np.full((len(numberings), 256), UNLISTED, np.int16)
        tables[:, IGNORE] = IGNORE
        for table, numbering in zip(tables, numberings, strict=True):
            table[: len(numbering)] = [label_of.get(name, IGNORE) for name in numbering]
        return tables

    def _table_of(self, mask: str) -> np.ndarray:
        return self.tables[-1 if mask.endswith(cityscapes.LABEL_IDS_SUFFIX) else 0]

    def _check(self, index: int, pair: tuple[str, str]) -> np.ndarray:
        """The histogram of the mask's values."""
        with self.problems.collected():
            (size, orientation), values = check_image(pair[0]), read_indices(pair[1])
            if values.shape != size[::-1]:
                if not (orientation.transpose and values.shape == size):
                    raise FileError(pair[1], "is {}x{}, but its image is {}x{}".format(*values.shape[::-1], *size))
                self.turns[index] = orientation  # it was drawn on the stored pixels, without the EXIF rotation
            if values.dtype != np.uint8 and not 0 <= values.min() <= values.max() <= 255:
                raise FileError(pair[1], f"has values that no class has: from {values.min()} to {values.max()}")
            return np.bincount(values.ravel(), minlength=256)
        return np.zeros(256, np.int64)

    def labels_of(self, index: int) -> dict[str, Any]:
        mask = os.fsdecode(self.masks[index])
        table, orientation = self._table_of(mask).astype(np.uint8), Orientation(*self.turns[index])
        return dict(seg_map_path=mask, mask_table=table, mask_orientation=orientation, seg_fields=[])

    def class_settings(self) -> dict[str, Any]:
        return super().class_settings() | dict(mask_classes=self.mask_classes, white_is_a_class=self.white_is_a_class)

    def counts(self) -> np.ndarray:
        return self.pixel_counts if len(self.pixel_counts) else np.zeros(len(self.classes), np.int64)
