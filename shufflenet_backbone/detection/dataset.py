"""Boxes from any format, checked against their images."""

import os
import re
from itertools import compress
from typing import Any

import numpy as np
from mmdet.datasets import CocoDataset
from mmengine.registry import DATASETS
from numpy.lib.recfunctions import require_fields
from pycocotools import mask as coco_masks

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.reading import Orientation

from ..data.dataset import LabelledImages, pack_paths
from ..data.folders import NoSuchSplit, class_name
from ..data.formats import Annotations, formats_in, read_annotations
from ..data.formats.annotations import BOX, LARGEST_COORDINATE
from ..data.formats.box_checks import likelier_reading
from ..data.formats.coco import Coco
from ..data.formats.outlines import Outline
from ..data.formats.unlabelled import implied_choice, settle_unlabelled
from ..data.hold_out import Sightings
from ..data.tree import Tree
from ..errors import FileError
from .marks import without_marks

MAX_BOXES_PER_IMAGE = 50_000
MOST_CROWDS = 1 / 3  # of all boxes. COCO has 1%, and VOC marks about 15% as difficult
_COCO_SPLIT = re.compile(rb"(val|test)201[457]")
_FRACTION = 1.5  # an image's boxes that all end before this many pixels are fractions of it


@DATASETS.register_module()
class BoxData(LabelledImages):
    """Detection data, in any of the formats of ``data.formats``.

    Args:
        format: The name of the format to read, where the data has several.
        ann_file: A COCO JSON file, relative to ``data_root``, in place of searching for one.
        image_dir: The folder of that file's images, likewise.
        crowds_are_objects: Whether boxes marked as crowds, or as difficult, are ordinary objects. By default they are
            not, and data that is full of them is refused.
        unlabelled: What images with no label file are: ``"skip"`` or ``"background"``. By default, the data tells.
        with_masks: Give each object's mask too, drawn from its polygons or runs.
        common: The arguments of ``LabelledImages``.
    """

    LAYOUTS = "boxes as COCO JSON, YOLO, Pascal VOC, labelme JSON, CVAT XML or CSV with two corners"
    FEWEST_CLASSES = 1

    def __init__(
        self,
        format: str | None = None,
        ann_file: str | None = None,
        image_dir: str | None = None,
        crowds_are_objects: bool | None = None,
        with_masks: bool = False,
        unlabelled: str | None = None,
        **common: Any,
    ) -> None:
        self.format = format
        self.json_file = ann_file  # MMEngine's base class has an ``ann_file`` of its own
        self.image_dir = image_dir
        self.crowds_are_objects = crowds_are_objects
        self.with_masks = with_masks
        self.unlabelled = unlabelled
        self.boxes = np.empty(0, BOX)
        self._outlines: list[Outline | None] = []
        self.image_ids: dict[str, int | str] = {}  # as the labels' file has them, for a split that is scored
        self.class_ids: dict[str, int | str] = {}
        super().__init__(**common)

    @classmethod
    def format_in(cls, tree: Tree) -> str | None:
        return " and ".join(format.title for format in formats_in(tree).values()) or None

    def read(self, tree: Tree) -> None:
        found = self._annotations(tree)
        self.unlabelled = self.unlabelled or implied_choice(found)
        found = settle_unlabelled(found, self.unlabelled, self.problems)
        self._check_crowds(found)
        found = without_marks(found, self.classes)
        self.label_files = pack_paths(found.files)
        self.class_ids = found.class_ids
        self.image_ids = found.image_ids if self.split != "train" else {}
        self._outlines = found.outlines

        # An image that is listed twice is one image, with the boxes of both.
        row_of: dict[str, int] = {}
        rows = np.array([row_of.setdefault(path, len(row_of)) for path in found.images], int)
        recorded = np.zeros((len(row_of), 2), int)
        recorded[rows] = np.reshape(found.sizes, (-1, 2))
        boxes = found.boxes
        if self.with_masks:  # each box keeps its place in the list of outlines, however the boxes are sorted
            boxes = require_fields(boxes, [*BOX.descr, ("outline", "i4")])
            boxes["outline"] = np.arange(len(boxes))
        boxes["image"] = rows[boxes["image"]]
        boxes["label"] = self._labels(found)[boxes["label"]]
        usable = self.take_images(list(row_of), found.unsplit)
        boxes = boxes[(boxes["label"] >= 0) & usable[boxes["image"]]]
        self._set_boxes(boxes[np.argsort(boxes["image"], kind="stable")])

        usable &= self._fit_recorded_sizes(recorded, usable) & self._have_sane_boxes(found.relative)
        self.keep(np.flatnonzero(usable))
        if len(self.boxes):
            self._mend_boxes(found)
        if len(self) and self.split == "train" and not self.counts().any() and not self.problems.errors:
            raise FileError(found.source, "has no boxes to train on")

    def _annotations(self, tree: Tree) -> Annotations:
        if self.json_file:
            return self._named_annotations(tree, (self.root / self.json_file).as_posix())
        found = read_annotations(tree, self.split, self.problems, self.format, self.with_masks)
        if found:
            return found
        if self.with_masks and formats_in(tree):
            raise FileError(self.root, "has only boxes, and this model needs each object's polygons or mask")
        raise NoSuchSplit(self.root, f"has no {self.split} annotations. {self.expected_layouts()}")

    def _named_annotations(self, tree: Tree, file: str) -> Annotations:
        """Read the COCO JSON file that the config names."""
        if self.image_dir is None:
            found = Coco(tree, self.with_masks).read_file(file, self.problems, tree.splits.of_collection(file))
        else:
            folder = self.root / self.image_dir
            if not folder.is_dir():
                raise FileError(folder, "no such folder")
            found = Coco(Tree(folder), self.with_masks).read_file(file, self.problems)
        return found.settled(self.problems)

    def has_benchmark_classes(self) -> bool:
        return set(self.classes) == set(CocoDataset.METAINFO["classes"])

    def is_benchmark_split(self) -> bool:
        # Anything that a COCO model has labelled has COCO's classes, so the folder's name must say so too.
        return super().is_benchmark_split() and all(map(_COCO_SPLIT.search, self.paths))

    def class_settings(self) -> dict[str, Any]:
        return super().class_settings() | dict(unlabelled=self.unlabelled)

    def boxes_of(self, index: int) -> np.ndarray:
        """Return one image's rows of ``boxes``, crowds included."""
        return self.boxes[self._starts[index] : self._starts[index + 1]]

    def labels_of(self, index: int) -> dict[str, object]:
        boxes = self.boxes_of(index)
        columns = zip(boxes["box"].tolist(), boxes["label"].tolist(), boxes["crowd"].tolist(), strict=True)
        instances = [dict(bbox=box, bbox_label=label, ignore_flag=crowd) for box, label, crowd in columns]
        width, height = self.images["size"][index].tolist()
        if self.with_masks:
            for instance, number in zip(instances, boxes["outline"], strict=True):
                instance["mask"] = self._coded_mask(number, Size(width, height), index)
        return dict(width=width, height=height, instances=instances, truth=boxes, dataset=self)

    def _coded_mask(self, number: int, size: Size, index: int) -> dict[str, object]:
        outline = self._outlines[number]
        assert outline is not None
        try:
            coded = coco_masks.encode(np.asfortranarray(outline(size), np.uint8))
        except ValueError as error:
            raise FileError(os.fsdecode(self.paths[index]), f"has an object that cannot be drawn: {error}") from None
        return dict(coded, counts=coded["counts"].decode())

    def counts(self) -> np.ndarray:
        return np.bincount(self.boxes["label"][~self.boxes["crowd"]], minlength=len(self.classes))

    def sightings(self) -> Sightings:
        objects = self.boxes[~self.boxes["crowd"]]
        return Sightings(objects["image"], objects["label"])

    def extend(self, other: "BoxData") -> None:
        boxes = other.boxes.copy()
        boxes["image"] += len(self)
        if self.with_masks:
            boxes["outline"] += len(self._outlines)
            self._outlines = self._outlines + other._outlines
        super().extend(other)
        self._set_boxes(np.concatenate([self.boxes, boxes]))

    def most_objects(self) -> int:
        """Count the objects of the most crowded image."""
        return int(np.bincount(self.boxes["image"][~self.boxes["crowd"]]).max(initial=0))

    def keep(self, rows: np.ndarray) -> None:
        counts = np.diff(self._starts)[rows]
        new_starts = counts.cumsum() - counts
        shifts = np.repeat(self._starts[rows] - new_starts, counts)  # from each kept box's new place to its old one
        boxes = self.boxes[np.arange(counts.sum()) + shifts]
        boxes["image"] = np.repeat(np.arange(len(rows)), counts)
        super().keep(rows)
        self._set_boxes(boxes)

    def _set_boxes(self, boxes: np.ndarray) -> None:
        self.boxes = boxes
        self._starts = np.searchsorted(boxes["image"], np.arange(len(self) + 1))

    def _labels(self, found: Annotations) -> np.ndarray:
        """Return the label of each of the file's classes, or -1 for one that is left out."""
        real = [name not in found.headings or class_name(name) in self.classes for name in found.classes]
        if not any(real):
            real = [True] * len(real)
        labels = np.full(len(real), -1, np.int32)
        labels[np.array(real, bool)] = self.label_table(list(compress(found.classes, real)), found.source)
        return labels

    def _fit_recorded_sizes(self, recorded: np.ndarray, readable: np.ndarray) -> np.ndarray:
        """Return which images have the size that their labels record, or record none."""
        fitting = ~recorded.all(1) | (recorded == self.images["size"]).all(1)
        for row in np.flatnonzero(readable & ~fitting).tolist():
            size = self.images["size"][row]
            orientation = Orientation(*self.images["orientation"][row])
            if orientation.transpose and not self.with_masks and (recorded[row] == size[::-1]).all():
                # The labelling tool ignored the EXIF rotation, so the boxes are on the stored pixels.
                boxes = self.boxes_of(row)
                boxes["box"] = _turn(boxes["box"], orientation, size)
                fitting[row] = True
            else:
                sizes = "is {}x{}, but its labels were made for {}x{}".format(*size, *recorded[row])
                self.problems.refuse(os.fsdecode(self.paths[row]), sizes)
        return fitting

    def _have_sane_boxes(self, relative: bool) -> np.ndarray:
        """Return which images have boxes that can be used, and refuse the others."""

        def count(marked: np.ndarray) -> np.ndarray:
            return np.bincount(self.boxes["image"][marked], minlength=len(self))

        corners = self.boxes["box"]
        totals = np.diff(self._starts)
        farthest = np.abs(corners).max(1, initial=0)
        is_absurd = ~(farthest < LARGEST_COORDINATE)  # as NaN is too
        has_area = (corners[:, 2:] != corners[:, :2]).all(1)
        faults = {
            "has a box whose numbers are not finite, or are absurdly large": count(is_absurd) > 0,
            f"has more than {MAX_BOXES_PER_IMAGE:,} boxes": totals > MAX_BOXES_PER_IMAGE,
        }
        if not relative:
            fractions = (count(has_area) > 0) & (count(farthest < _FRACTION) == totals)
            faults["its boxes are fractions of the image; this format has them in pixels"] = fractions
        if self.with_masks:
            bare = np.array([self._outlines[number] is None for number in self.boxes["outline"]], bool)
            faults["has an object with only a box, and this model needs its polygons or mask"] = count(bare) > 0
        for cause, affected in faults.items():
            for path in self.paths[affected]:
                self.problems.refuse(os.fsdecode(path), cause)
        return ~np.any(list(faults.values()), 0)

    def _mend_boxes(self, found: Annotations) -> None:
        boxes = self.boxes
        sizes = self.images["size"][boxes["image"]]
        scale = sizes[:, None] if found.relative else 1
        corners = boxes["box"].reshape(-1, 2, 2) * scale
        reading = likelier_reading(corners, sizes, found.written_as)
        if reading:
            cause = f"many boxes do not fit their images as {found.written_as}, which this format has"
            raise FileError(found.source, f"{cause}, but all fit as {reading}; convert them")
        backwards = (corners[:, 1] < corners[:, 0]).any(1)
        corners[backwards] = np.sort(corners[backwards], 1)
        clipped = corners.clip(0, sizes[:, None])
        boxes["box"] = clipped.reshape(-1, 4)
        extents = clipped[:, 1] - clipped[:, 0]
        records_its_area = (boxes["area"] > 0) & (boxes["area"] < np.inf)
        boxes["area"] = np.where(records_its_area, boxes["area"], extents.prod(1))
        empty = (extents <= 0).any(1)
        repeated = _repeats(boxes)
        outcomes = {
            "of zero area dropped": empty,
            "repeated, and counted once": repeated & ~empty,
            "with reversed corners mended": backwards & ~empty,
            "past the edge clipped": ~empty & (np.abs(corners - clipped) > 1).any((1, 2)),
        }
        for outcome, affected in outcomes.items():
            for image, count in zip(*np.unique(boxes["image"][affected], return_counts=True), strict=True):
                noun = "boxes" if count > 1 else "box"
                self.problems.note(os.fsdecode(self.paths[image]), f"{count} {noun} {outcome}")
        self._set_boxes(boxes[~(empty | repeated)])

    def _check_crowds(self, found: Annotations) -> None:
        crowds = found.boxes["crowd"]
        if self.crowds_are_objects:
            crowds[:] = False
        elif self.crowds_are_objects is None and self.split == "train" and crowds.sum() > MOST_CROWDS * len(crowds):
            raise FileError(
                found.source,
                f"{crowds.sum():,} of its {len(crowds):,} boxes are marked as crowds or as difficult, so they would "
                "not be learnt. If they are objects, as CVAT's brush masks are, add --cfg-options "
                "crowds_are_objects=True; if not, crowds_are_objects=False",
            )


def _repeats(boxes: np.ndarray) -> np.ndarray:
    """Return which boxes have the image, label and corners of an earlier one, to a hundredth of a pixel."""
    keys = np.zeros(len(boxes), np.int64)
    for column in (boxes["image"], boxes["label"], boxes["crowd"], *np.rint(100 * boxes["box"]).T):
        keys = keys * 0x2545F4914F6CDD1D + column.astype(np.int64)  # one key sorts far quicker than seven
    repeated = np.ones(len(boxes), bool)
    repeated[np.unique(keys, return_index=True)[1]] = False
    return repeated


def _turn(boxes: np.ndarray, orientation: Orientation, upright_size: np.ndarray) -> np.ndarray:
    """Move boxes from an image's stored pixels to the upright ones."""
    corners = boxes.reshape(-1, 2, 2)
    if orientation.transpose:
        corners = corners[..., ::-1]
    mirrored = np.subtract(upright_size, corners[:, ::-1])
    return np.where([orientation.mirror_x, orientation.mirror_y], mirrored, corners).reshape(-1, 4)
