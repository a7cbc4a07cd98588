"""Images with index masks, checked against each other and the classes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.registry import DATASETS

from shufflenet_runtime.images import Orientation
from shufflenet_runtime.results import IGNORE

from ..data.dataset import LabelledImages, pack_paths, rarest_labels
from ..data.folders import NoSuchSplit, by_stem, class_name, split_folder, subfolder
from ..data.survey import examine_all
from ..errors import FileError
from . import cityscapes, class_lists
from .masks import WHITE, read_mask

IMAGE_FOLDERS = ("images", "img_dir", "imgs", "img", "jpegimages")
MASK_FOLDERS = ("masks", "ann_dir", "segmentationclass", "annotations", "labels")
VOID_NAMES = ("void", "ignore", "__ignore__", "unlabeled", "unlabelled")
UNLISTED = -1  # in a table from mask values to labels

Pairs = list[tuple[str, str]]


class _Contents(NamedTuple):
    """What one mask holds."""

    values: np.ndarray
    pixels: np.ndarray  # of each of the values
    colours: np.ndarray | None  # of each, as RGBA, if they are a palette's indices
    one_bit: bool
    on_stored_pixels: bool  # it was drawn without its image's EXIF rotation


@DATASETS.register_module()
class MaskData(LabelledImages):
    """Cityscapes as downloaded, or images and masks of the same names.

    Args:
        mask_classes: The class of each mask value, from 0, for data with no classes.txt. 255 and any class
            named "void" are ignored in training and scoring.
        white_is_a_class: 255 is the second of two classes. By default, so if the masks hold only 0 and 255.
        mask_colours: Rows of a palette index and its RGBA colour in the training masks. These must agree.
    """

    LAYOUTS = (
        "Cityscapes (leftImg8bit/ and gtFine/), and images/train with masks/train, train/images with "
        "train/masks, or images/ with masks/"
    )

    def __init__(
        self,
        mask_classes: Sequence[str] | None = None,
        white_is_a_class: bool | None = None,
        mask_colours: Sequence[Sequence[int]] = (),
        **common: Any,
    ) -> None:
        self.mask_classes, self.white_is_a_class = [class_name(str(n)) for n in mask_classes or ()], white_is_a_class
        self.mask_colours, self.by_grey = list(map(list, mask_colours)), False
        self.masks, self.turns = np.array([], np.bytes_), np.zeros((0, 3), bool)  # and each one's Orientation
        self.pixel_counts = np.zeros((0, 0), np.int32)  # images x classes
        super().__init__(**common)

    def read(self) -> None:
        image_root = cityscapes.find_folder(self.root, "leftImg8bit")
        pairs, unsplit = (self._read_cityscapes(image_root), False) if image_root else self._read_folders()
        readable = np.flatnonzero(self.take_images([image for image, _ in pairs], unsplit)).tolist()
        self.masks = pack_paths([mask for _, mask in pairs])
        self.turns, self.pixel_counts = np.zeros((len(pairs), 3), bool), np.zeros((len(pairs), len(self.classes)), "i4")
        examined = zip(readable, examine_all(self._examine, readable, self.problems, "masks"), strict=True)
        contents = self._settle_palettes({row: found for row, found in examined if found is not None})
        self._settle_white(contents)

        usable = []
        for row, found in contents.items():
            labels = self._table_of(row)[found.values]
            if len(unlisted := found.values[labels == UNLISTED]):
                self.problems.refuse(self._mask(row), f"has values that no class has: {unlisted[:8].tolist()}")
                continue
            np.add.at(self.pixel_counts[row], labels[labels != IGNORE], found.pixels[labels != IGNORE])
            self.turns[row] = self.images["orientation"][row] & found.on_stored_pixels
            usable.append(row)
        self.keep(np.array(usable, int))
        if usable and self.split != "test" and not self.pixel_counts.any() and not self.problems.errors:
            raise FileError(Path(pairs[0][1]).parent, "every pixel of every mask is ignored")

    def _read_cityscapes(self, image_root: Path) -> Pairs:
        if (mask_root := cityscapes.find_folder(self.root, "gtFine")) is None:
            raise FileError(self.root, "has leftImg8bit but no gtFine")
        name_of = {label_id: name for name, label_id in cityscapes.LABEL_IDS.items()}
        self.mask_classes = list(cityscapes.LABEL_IDS)
        by_label_id = [name_of.get(label_id, "void") for label_id in range(cityscapes.LABEL_ID_COUNT)]
        self.tables = self._make_tables(mask_root, self.mask_classes, by_label_id)
        return cityscapes.pairs(image_root, mask_root, self.split)

    def _read_folders(self) -> tuple[Pairs, bool]:
        images, masks, unsplit = self._find_folders()
        source, names = class_lists.read(self.root) or (masks, self.mask_classes or self.classes)
        if not names:
            raise FileError(self.root, "needs a classes.txt, with the name of each mask value on a line, from 0")
        self.classes = [name for name in self.classes if name.lower() not in VOID_NAMES]
        self.mask_classes = _with_background(names)
        if self.classes == names[-1:] and self.mask_classes != names:
            self.classes = [self.mask_classes[0], *self.classes]
        self.tables = self._make_tables(source, self.mask_classes)

        image_of, mask_of = by_stem(images), by_stem(masks)
        for ending in ("_mask", "_label", "_gt"):
            if all(stem.endswith(ending) for stem in mask_of) and not mask_of.keys() & image_of.keys():
                mask_of = {stem.removesuffix(ending): mask for stem, mask in mask_of.items()}
        for stem in sorted(mask_of.keys() - image_of.keys()):
            self.problems.refuse(mask_of[stem], f"has no image in {images}")
        return [(image, mask_of.get(stem, f"{masks}/{stem}.png")) for stem, image in image_of.items()], unsplit

    def _find_folders(self) -> tuple[Path, Path, bool]:
        def pick(parent: Path | None) -> tuple[Path | None, bool]:
            return split_folder(parent, self.split) if parent else (None, False)

        if subfolder(self.root, IMAGE_FOLDERS):
            (images, unsplit), (masks, _) = (pick(subfolder(self.root, n)) for n in (IMAGE_FOLDERS, MASK_FOLDERS))
        else:
            folder, unsplit = pick(self.root)
            images, masks = (folder and subfolder(folder, names) for names in (IMAGE_FOLDERS, MASK_FOLDERS))
        if images is None or masks is None:
            raise NoSuchSplit(self.root, f"has no {self.split} images and masks. {self.expected_layouts()}")
        return images, masks, unsplit

    def _make_tables(self, source: Path, *numberings: Sequence[str]) -> np.ndarray:
        """For each numbering of the classes, a table from mask values to labels."""
        names = [name for name in numberings[0] if name.lower() not in (class_lists.UNNAMED, *VOID_NAMES)]
        if len(names) > IGNORE or len(numberings[0]) > WHITE + 1:
            raise FileError(source, f"has more than {IGNORE} classes")
        label_of = {n: label for n, label in zip(names, self.label_table(names, source), strict=True) if label >= 0}
        label_of[class_lists.UNNAMED] = UNLISTED
        tables = np.full((len(numberings), 256), UNLISTED, np.int16)
        tables[:, IGNORE] = IGNORE
        for table, numbering in zip(tables, numberings, strict=True):
            table[: len(numbering)] = [label_of.get(name, IGNORE) for name in numbering]
        return tables

    def _mask(self, row: int) -> str:
        return os.fsdecode(self.masks[row])

    def _table_of(self, row: int) -> np.ndarray:
        return self.tables[-1 if self._mask(row).endswith(cityscapes.LABEL_IDS_SUFFIX) else 0]

    def _examine(self, row: int) -> _Contents:
        mask, size = read_mask(self._mask(row)), tuple(self.images["size"][row].tolist())
        turned = mask.values.shape != size[::-1]
        if turned and not (Orientation(*self.images["orientation"][row]).transpose and mask.values.shape == size):
            raise FileError(self._mask(row), "is {}x{}, but its image is {}x{}".format(*mask.values.shape[::-1], *size))
        histogram = np.bincount(mask.values.ravel())
        values = np.flatnonzero(histogram)
        return _Contents(
            values, histogram[values], None if mask.palette is None else mask.palette[values], mask.one_bit, turned
        )

    def _settle_palettes(self, contents: dict[int, _Contents]) -> dict[int, _Contents]:
        """Programs that shrink a PNG number its colours afresh in each file, so indices count only if they agree."""
        coloured = {row: found.colours for row, found in contents.items() if found.colours is not None}
        used = np.concatenate([np.empty((0, 4), np.uint8), *coloured.values()])
        first_use = {tuple(entry): "the training masks" for entry in self.mask_colours}
        for row, colours in coloured.items():
            for entry in np.column_stack([contents[row].values, colours]).tolist():
                first_use.setdefault(tuple(entry), self._mask(row))
        conflict, greys = _palette_conflict(first_use), set(used[:, 0].tolist())
        if len(used) and (used[:, :3] == used[:, :1]).all() and (used[:, 3] == WHITE).all():
            # Nobody picks greys as dark as the classes' numbers to show them by.
            hidden = greys - {0, WHITE} and (self.tables[0, list(greys)] != UNLISTED).all()
            self.by_grey = bool(conflict or (hidden and not self.mask_colours))
            if not self.by_grey and greys == {0, WHITE} and (file := first_use.get((0, *[WHITE] * 4))):
                raise FileError(file, "its palette shows the value 0 as white; save the masks as grey levels")
        if self.by_grey:
            return contents | {row: contents[row]._replace(values=colours[:, 0]) for row, colours in coloured.items()}
        if conflict:
            raise conflict
        self.mask_colours = sorted(map(list, first_use))
        return contents

    def _settle_white(self, contents: dict[int, _Contents]) -> None:
        """Of two classes, 255 may be the second, or mark pixels to ignore."""
        if len(self.mask_classes) == 2 and self.white_is_a_class is None:
            ones, whites = (
                [row for row, found in contents.items() if value in found.values and not found.one_bit]
                for value in (1, WHITE)
            )
            if ones and whites and not set(ones) & set(whites):
                raise FileError(
                    self._mask(whites[0]),
                    f"holds 255 where {self._mask(ones[0])} holds 1. If both mean {self.mask_classes[1]!r}, add "
                    "--cfg-options white_is_a_class=True; if 255 marks pixels to ignore, white_is_a_class=False",
                )
            self.white_is_a_class = not ones if whites else None
        if self.white_is_a_class:
            self.tables[0, WHITE] = self.tables[0, 1]

    def labels_of(self, index: int) -> dict[str, object]:
        reading = dict(mask_table=self._table_of(index).astype(np.uint8), mask_by_grey=self.by_grey)
        turn = Orientation(*self.turns[index])
        return dict(seg_map_path=self._mask(index), mask_orientation=turn, seg_fields=[], **reading)

    def class_settings(self) -> dict[str, Any]:
        own = dict(
            mask_classes=self.mask_classes, white_is_a_class=self.white_is_a_class, mask_colours=self.mask_colours
        )
        return super().class_settings() | own

    def counts(self) -> np.ndarray:
        return self.pixel_counts.sum(0, np.int64) if self.pixel_counts.size else np.zeros(len(self.classes), np.int64)

    def strata(self) -> np.ndarray:
        images, labels = np.argwhere(self.pixel_counts).T
        return rarest_labels(images, labels, len(self))

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.masks, self.turns, self.pixel_counts = self.masks[rows], self.turns[rows], self.pixel_counts[rows]


def _with_background(names: list[str]) -> list[str]:
    """A list that names only the object, or numbers its classes from 1, leaves 0 for all the rest."""
    if len(names) == 1 and names[0].strip("_").lower() != "background":
        return ["background", *names]
    return [names[0] or "background", *names[1:]]


def _palette_conflict(first_use: dict[tuple[int, ...], str]) -> FileError | None:
    """``first_use`` has a file for each palette index and colour that occur together."""
    file_of: dict[int, str] = {}
    for (index, *colour), file in first_use.items():
        if file_of.setdefault(index, file) != file:
            cause = (
                f"its palette gives the value {index} the colour {tuple(colour[:3])}, unlike that of {file_of[index]}"
            )
            return FileError(file, f"{cause}; save all masks with one palette, or as grey levels")
    return None
