"""Images with index masks, checked against each other and the classes."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.registry import DATASETS

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import Orientation
from shufflenet_runtime.results import IGNORE

from ..data.dataset import LabelledImages, pack_paths
from ..data.folders import NoSuchSplit, class_name
from ..data.formats import Annotations, formats_in, read_annotations
from ..data.formats.annotations import IGNORED_REGIONS
from ..data.formats.unlabelled import implied_choice, settle_unlabelled
from ..data.hold_out import Sightings
from ..data.membership import members
from ..data.survey import examine_all
from ..data.tree import Tree, parent_of, spread
from ..errors import FileError
from . import cityscapes, class_lists, colour_tables
from .colour_tables import UNLISTED_COLOUR, Colour
from .masks import WHITE, contents_in_words, is_colour_picture, read_mask
from .painting import Painter
from .pairs import Pairs, find_pairs

VOID_NAMES = ("void", "ignore", "__ignore__", "unlabeled", "unlabelled")
UNLISTED = -1  # in a table from mask values to labels
MOST_STRAY_COLOURS = 0.02  # of a mask's pixels, as where a program has smoothed its edges. They are ignored


class _Contents(NamedTuple):
    """What one mask holds."""

    values: np.ndarray
    pixels: np.ndarray  # of each of the values
    colours: np.ndarray | None  # of each, as RGBA, if they are a palette's indices
    one_bit: bool
    on_stored_pixels: bool  # it was drawn without its image's EXIF rotation


@DATASETS.register_module()
class MaskData(LabelledImages):
    """Cityscapes as downloaded, images with masks of like names, or images with polygons.

    Args:
        mask_classes: The class of each mask value, from 0, for data with no classes.txt. 255 and any class
            named "void" are ignored in training and scoring.
        white_is_a_class: 255 is the second of two classes. By default, so if the masks hold only 0 and 255.
        format: Of polygons, where the data has several or has masks too.
        unlabelled: What images with no file of polygons are: ``"skip"`` or ``"background"``.
        mask_colours: Rows of a palette index and its RGBA colour in the training masks. These must agree.
        common: The arguments of ``LabelledImages``.
    """

    LAYOUTS = "Cityscapes, images with masks, and polygons as COCO JSON, YOLO, labelme JSON or CVAT XML"

    def __init__(
        self,
        mask_classes: Sequence[str] | int | None = None,
        white_is_a_class: bool | None = None,
        mask_colours: Sequence[Sequence[int]] = (),
        format: str | None = None,
        unlabelled: str | None = None,
        **common: Any,
    ) -> None:
        if isinstance(mask_classes, int):  # the command line parses a lone name such as 1 into a number
            mask_classes = [str(mask_classes)]
        self.mask_classes = [class_name(str(name)) for name in mask_classes or ()]
        self.white_is_a_class = white_is_a_class
        self.mask_colours = list(map(list, mask_colours))
        self.format = format
        self.unlabelled = unlabelled
        self.by_grey = False  # whether a palette's grey levels are the values, and not its indices
        self.colours: tuple[Colour, ...] = ()  # of each value, if a table of colours names the classes
        self.masks = np.array([], np.bytes_)
        self.turns = np.zeros((0, 3), bool)  # the ``Orientation`` that turns each mask upright
        self.pixel_counts = np.zeros((0, 0), np.int32)  # images x classes
        self.readings = np.empty(0, object)  # how each mask's values become labels; many share one
        super().__init__(**common)

    @classmethod
    def format_in(cls, tree: Tree) -> str | None:
        if cityscapes.find_folder(tree, "leftImg8bit"):
            return "Cityscapes"
        if find_pairs(tree).are_likely():
            return "masks"
        formats = formats_in(tree, outlines=True).values()
        return " and ".join(f"{format.title} polygons" for format in formats) or None

    def has_benchmark_classes(self) -> bool:
        return set(self.classes) == cityscapes.LABEL_IDS.keys()

    def is_benchmark_split(self) -> bool:
        suffix = cityscapes.IMAGE_SUFFIX.encode()
        return super().is_benchmark_split() and all(path.endswith(suffix) for path in self.paths)

    def read(self, tree: Tree) -> None:
        mask_of = self._find_masks(tree)
        readable = list(mask_of)
        self.masks = pack_paths([mask_of.get(row, "") for row in range(len(self))])
        self.turns = np.zeros((len(self), 3), bool)
        self.pixel_counts = np.zeros((len(self), len(self.classes)), np.int32)
        self.readings = np.empty(len(self), object)  # every array has a row for each image, even if a check raises
        examined = zip(readable, examine_all(self._examine, readable, self.problems, "masks"), strict=True)
        contents = self._settle_palettes({row: found for row, found in examined if found is not None})
        self._settle_white(contents)

        usable = []
        for row, found in contents.items():
            labels = self._table_of(row)[found.values]
            unlisted = found.values[labels == UNLISTED]
            if len(unlisted):
                self.problems.refuse(self._mask(row), f"has values that no class has: {unlisted[:8].tolist()}")
                continue
            np.add.at(self.pixel_counts[row], labels[labels != IGNORE], found.pixels[labels != IGNORE])
            self.turns[row] = self.images["orientation"][row] & found.on_stored_pixels
            usable.append(row)
        self.readings = self._readings()
        self.keep(np.array(usable, int))
        if usable and self.split != "test" and not self.pixel_counts.any() and not self.problems.errors:
            raise FileError(self.root, "every pixel of every mask is ignored")

    def _find_masks(self, tree: Tree) -> dict[int, str]:
        """Take the split's images and its classes, and return the mask of each image that can be read, by its row."""
        image_root = cityscapes.find_folder(tree, "leftImg8bit")
        if image_root:
            return self._take_pairs(dict(self._read_cityscapes(tree, image_root)), unsplit=False)
        pairs = None if self.format else find_pairs(tree)
        if pairs and pairs.mask_of:
            return self._read_masks(tree, pairs)
        objects = read_annotations(tree, self.split, self.problems, self.format, outlines=True)
        if objects:
            self.unlabelled = self.unlabelled or implied_choice(objects)
            return self._read_polygons(settle_unlabelled(objects, self.unlabelled, self.problems))
        if pairs and pairs.orphans:
            raise FileError(
                pairs.orphans[0],
                f"looks like a mask, as {len(pairs.orphans):,} files do, but no image has a name like any of theirs",
            )
        raise NoSuchSplit(self.root, f"has no {self.split} images and masks. {self.expected_layouts()}")

    def _take_pairs(self, mask_of: dict[str, str], unsplit: bool) -> dict[int, str]:
        """Survey the images, and return the mask of each that can be read, by its row."""
        readable = self.take_images(list(mask_of), unsplit)
        masks = list(mask_of.values())
        self.label_files = np.concatenate([self.label_files, pack_paths(masks)])
        return {row: masks[row] for row in np.flatnonzero(readable).tolist()}

    def _read_cityscapes(self, tree: Tree, image_root: Path) -> list[tuple[str, str]]:
        mask_root = cityscapes.find_folder(tree, "gtFine")
        if mask_root is None:
            raise FileError(self.root, "has leftImg8bit but no gtFine")
        name_by = {label_id: name for name, label_id in cityscapes.LABEL_IDS.items()}
        self.mask_classes = list(cityscapes.LABEL_IDS)
        by_label_id = [name_by.get(label_id, "void") for label_id in range(cityscapes.LABEL_ID_COUNT)]
        self.tables = self._make_tables(mask_root, self.mask_classes, by_label_id)
        return cityscapes.pairs(image_root, mask_root, self.split)

    def _read_masks(self, tree: Tree, pairs: Pairs) -> dict[int, str]:
        of_file = tree.splits.of_file
        words = {image: of_file(image) or of_file(mask) for image, mask in pairs.mask_of.items()}
        images, unsplit, listed = members(tree, words, self.split, self.problems, lists_in="segmentation")
        if not images:
            raise NoSuchSplit(self.root, f"has masks, but none for a {self.split} split")
        if not listed:  # a list leaves the other files out on purpose
            self._report_unpaired(tree, pairs, images, {words[image] for image in images})
        self._read_class_list(tree, [pairs.mask_of[image] for image in spread(images, 20)])
        return self._take_pairs({image: pairs.mask_of[image] for image in images}, unsplit)

    def _report_unpaired(self, tree: Tree, pairs: Pairs, images: Sequence[str], split_words: set[str | None]) -> None:
        """Refuse this split's masks that have no image, and note its images that have no mask."""
        for mask in pairs.orphans:
            if tree.splits.of_file(mask) in split_words:
                self.problems.refuse(mask, "has no image")
        folders = set(map(parent_of, images))
        for image in pairs.images:
            if image not in pairs.mask_of and parent_of(image) in folders:
                self.problems.note(image, "has no mask, so it is left out")

    def _read_class_list(self, tree: Tree, some_masks: Sequence[str]) -> None:
        """Name each mask value, from a table of colours, a list of classes or the config."""
        listed = class_lists.read(tree)
        configured = self.mask_classes or self.classes
        table = colour_tables.find(tree)
        has_no_other_names = not (listed or configured)
        if table and (
            has_no_other_names or table.names == self.mask_classes or any(map(is_colour_picture, some_masks))
        ):
            colour_tables.check_distinct(table)
            listed = Path(table.file), table.names
            self.colours = table.colours
            self.white_is_a_class = False
        source, names = listed or (self.root, configured)
        if not names:
            held = contents_in_words(some_masks)
            cure = "'road 128 64 128' for each colour" if "colours" in held else "'3 road' for each value"
            raise FileError(
                self.root,
                f"has no list of classes. Its masks hold {held}; add a classes.txt, with a line such as {cure}",
            )
        self.label_files = pack_paths([str(source)])
        self.classes = [name for name in self.classes if name.lower() not in VOID_NAMES]
        self.mask_classes = _with_background(names)
        if self.classes == names[-1:] and self.mask_classes != names:
            self.classes = [self.mask_classes[0], *self.classes]
        self.tables = self._make_tables(source, self.mask_classes)
        if self.colours:
            self.tables[0, UNLISTED_COLOUR] = IGNORE

    def _read_polygons(self, found: Annotations) -> dict[int, str]:
        """Draw a mask from each image's polygons, and return it by the image's row."""
        painter = Painter(found)
        images = list(dict.fromkeys(found.images))
        self.mask_classes = painter.names
        self.white_is_a_class = False
        self.label_files = pack_paths(found.files)
        self.tables = self._make_tables(found.source, self.mask_classes)
        rows = np.flatnonzero(self.take_images(images, found.unsplit)).tolist()

        def paint(row: int) -> str:
            size = Size(*self.images["size"][row].tolist())
            return painter.paint(images[row], size, Orientation(*self.images["orientation"][row]).transpose)

        masks = examine_all(paint, rows, self.problems, "polygons")
        return {row: mask for row, mask in zip(rows, masks, strict=True) if mask}

    def _make_tables(self, source: Path, *numberings: Sequence[str]) -> np.ndarray:
        """Return, for each numbering of the classes, a table from mask values to labels."""
        names = [name for name in dict.fromkeys(numberings[0]) if self._is_a_class(name)]
        if len(names) > IGNORE or len(numberings[0]) > WHITE + 1:
            raise FileError(source, f"has more than {IGNORE} classes")
        labels = self.label_table(names, source)
        label_of = {name: label for name, label in zip(names, labels, strict=True) if label >= 0}
        label_of[class_lists.UNNAMED] = UNLISTED
        tables = np.full((len(numberings), 256), UNLISTED, np.int16)
        tables[:, IGNORE] = IGNORE
        for table, numbering in zip(tables, numberings, strict=True):
            table[: len(numbering)] = [label_of.get(name, IGNORE) for name in numbering]
        return tables

    def _is_a_class(self, name: str) -> bool:
        """A name such as "DontCare" marks a region to ignore, unless the model has a class of that name."""
        is_mark = name.lower() in IGNORED_REGIONS and name not in self.classes
        return not is_mark and name.lower() not in (class_lists.UNNAMED, *VOID_NAMES)

    def _mask(self, row: int) -> str:
        return os.fsdecode(self.masks[row])

    def _table_of(self, row: int) -> np.ndarray:
        return self.tables[self._table_number(row)]

    def _table_number(self, row: int) -> int:
        return -1 if self._mask(row).endswith(cityscapes.LABEL_IDS_SUFFIX) else 0

    def _examine(self, row: int) -> _Contents:
        """Read a mask, check it against its image, and count its values."""
        file = self._mask(row)
        mask = read_mask(file, self.colours)
        image_size = Size(*self.images["size"][row].tolist())
        mask_size = Size.of_shape(mask.values.shape)
        is_turned = mask_size != image_size
        may_be_turned = Orientation(*self.images["orientation"][row]).transpose and mask_size == image_size[::-1]
        if is_turned and not may_be_turned:
            raise FileError(file, f"is {mask_size}, but its image is {image_size}")
        histogram = np.bincount(mask.values.ravel())
        if self.colours and len(histogram) > UNLISTED_COLOUR:
            stray = histogram[UNLISTED_COLOUR] / histogram.sum()
            if stray > MOST_STRAY_COLOURS:
                cause = f"{stray:.0%} of it has colours that the table lacks"
                raise FileError(file, f"{cause}; it has {contents_in_words([file])}")
        values = np.flatnonzero(histogram)
        colours = None if mask.palette is None else mask.palette[values]
        return _Contents(values, histogram[values], colours, mask.one_bit, is_turned)

    def _settle_palettes(self, contents: dict[int, _Contents]) -> dict[int, _Contents]:
        """Decide whether the palette masks' values are their indices or their grey levels, and return those values.

        Programs that shrink a PNG number its colours afresh in each file, so indices count only if they agree.
        """
        coloured = {row: found.colours for row, found in contents.items() if found.colours is not None}
        first_use = {tuple(entry): "the training masks" for entry in self.mask_colours}
        for row, colours in coloured.items():
            for entry in np.column_stack([contents[row].values, colours]).tolist():
                first_use.setdefault(tuple(entry), self._mask(row))
        conflict = _palette_conflict(first_use)

        used = np.concatenate([np.empty((0, 4), np.uint8), *coloured.values()])
        are_all_opaque_greys = len(used) and (used[:, :3] == used[:, :1]).all() and (used[:, 3] == WHITE).all()
        if are_all_opaque_greys:
            greys = set(used[:, 0].tolist())
            # Nobody picks greys as dark as the classes' numbers to show them by.
            are_class_numbers = greys - {0, WHITE} and (self.tables[0, list(greys)] != UNLISTED).all()
            self.by_grey = bool(conflict or (are_class_numbers and not self.mask_colours))
            with_white_zero = first_use.get((0, WHITE, WHITE, WHITE, WHITE))
            if with_white_zero and not self.by_grey and greys == {0, WHITE}:
                raise FileError(
                    with_white_zero, "its palette shows the value 0 as white; save the masks as grey levels"
                )
        if self.by_grey:
            return contents | {row: contents[row]._replace(values=colours[:, 0]) for row, colours in coloured.items()}
        if conflict:
            raise conflict
        self.mask_colours = sorted(map(list, first_use))
        return contents

    def _settle_white(self, contents: dict[int, _Contents]) -> None:
        """Decide whether 255 is the second of two classes, or marks pixels to ignore."""
        if len(self.mask_classes) == 2 and self.white_is_a_class is None:
            several_bits = {row: found.values for row, found in contents.items() if not found.one_bit}
            ones = [row for row, values in several_bits.items() if 1 in values]
            whites = [row for row, values in several_bits.items() if WHITE in values]
            if ones and whites and not set(ones) & set(whites):
                raise FileError(
                    self._mask(whites[0]),
                    f"holds 255 where {self._mask(ones[0])} holds 1. If both mean {self.mask_classes[1]!r}, add "
                    "--cfg-options white_is_a_class=True; if 255 marks pixels to ignore, white_is_a_class=False",
                )
            if whites:
                self.white_is_a_class = not ones
        if self.white_is_a_class:
            self.tables[0, WHITE] = self.tables[0, 1]

    def _readings(self) -> np.ndarray:
        options = dict(mask_by_grey=self.by_grey, mask_colours=self.colours)
        by_table = np.array([dict(options, mask_table=table.astype(np.uint8)) for table in self.tables], object)
        return by_table[np.array([self._table_number(row) for row in range(len(self))], int)]

    def labels_of(self, index: int) -> dict[str, object]:
        turn = Orientation(*self.turns[index])
        return dict(seg_map_path=self._mask(index), mask_orientation=turn, seg_fields=[], **self.readings[index])

    def class_settings(self) -> dict[str, Any]:
        return super().class_settings() | dict(
            mask_classes=self.mask_classes,
            white_is_a_class=self.white_is_a_class,
            mask_colours=self.mask_colours,
            unlabelled=self.unlabelled,
        )

    def counts(self) -> np.ndarray:
        return self.pixel_counts.sum(0, np.int64) if self.pixel_counts.size else np.zeros(len(self.classes), np.int64)

    def sightings(self) -> Sightings:
        return Sightings(*np.nonzero(self.pixel_counts))

    def extend(self, other: "MaskData") -> None:
        super().extend(other)
        self.masks = np.concatenate([self.masks, other.masks])
        self.turns = np.concatenate([self.turns, other.turns])
        self.pixel_counts = np.concatenate([self.pixel_counts, other.pixel_counts])
        self.readings = np.concatenate([self.readings, other.readings])

    def keep(self, rows: np.ndarray) -> None:
        super().keep(rows)
        self.masks = self.masks[rows]
        self.turns = self.turns[rows]
        self.pixel_counts = self.pixel_counts[rows]
        self.readings = self.readings[rows]


def _with_background(names: list[str]) -> list[str]:
    """Name the value 0 "background", if the list names only the object or numbers its classes from 1."""
    if len(names) == 1 and names[0].strip("_").lower() != "background":
        return ["background", *names]
    return [names[0] or "background", *names[1:]]


def _palette_conflict(first_use: dict[tuple[int, ...], str]) -> FileError | None:
    """Return the error for an index with two colours. ``first_use`` has a file for each index and colour."""
    file_of: dict[int, str] = {}
    for (index, *colour), file in first_use.items():
        if file_of.setdefault(index, file) != file:
            cause = (
                f"its palette gives the value {index} the colour {tuple(colour[:3])}, unlike that of {file_of[index]}"
            )
            return FileError(file, f"{cause}; save all masks with one palette, or as grey levels")
    return None
