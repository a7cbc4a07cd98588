"""What every format is read into."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np

from ...errors import FileError
from ..problems import Fault, Problems
from ..tree import Tree
from .box_checks import CORNERS
from .outlines import Outline

BOX = np.dtype([("image", "i4"), ("label", "i4"), ("box", "f8", 4), ("area", "f4"), ("crowd", "?")])
UNKNOWN_AREA = -1.0
LARGEST_COORDINATE = 1e9
IGNORED_REGIONS = ("__ignore__", "ignore", "ignored", "ignored regions", "ignored-regions", "dontcare")  # their names


class Shape(NamedTuple):
    """One object."""

    name: str
    box: Sequence[float] | np.ndarray
    outline: Outline | None = None
    crowd: bool = False


class Labels(NamedTuple):
    """All that is said of one image."""

    size: tuple[int, int]  # the recorded width and height, or zeros
    shapes: list[Shape]
    faults: list[str]  # what was wrong with each object that is not among the shapes


@dataclass
class Annotations:
    """One split's classes, images and objects as its files give them, before they are checked against the images."""

    source: Path
    classes: list[str]
    images: list[str]
    sizes: list[tuple[int, int]]
    boxes: np.ndarray  # of BOX: indices into the lists above, and x1, y1, x2, y2
    outlines: list[Outline | None]  # of each box, if they were asked for
    faults: list[Fault]
    files: list[str]  # that were read
    written_as: str = CORNERS  # the key in box_checks.READINGS of how the file gives boxes
    unsplit: bool = False  # there is no validation split
    relative: bool = False  # boxes are fractions of the image
    layered: bool = False  # a later object covers an earlier one. Otherwise, a smaller covers a larger
    unlabelled: Collection[str] | None = None  # images that have no label file, in formats that give each its own
    headings: Collection[str] = ()  # classes that have no box, and only group the others
    splits: dict[str, str | None] = field(default_factory=dict)  # of the images whose file says
    image_ids: dict[str, int | str] = field(default_factory=dict)  # in formats that have them
    class_ids: dict[str, int | str] = field(default_factory=dict)

    @classmethod
    def gather(
        cls, source: str | Path, labelled: Sequence[tuple[str, str, Labels]], classes: Sequence[str] = ()
    ) -> "Annotations":
        """From each image, its file and its labels. Classes that are not listed come last, by name."""
        shapes = [(row, shape) for row, (_, _, labels) in enumerate(labelled) for shape in labels.shapes]
        names = [*classes, *sorted({shape.name for _, shape in shapes} - {*classes})]
        label_of = {name: label for label, name in enumerate(names)}
        return cls(
            Path(source),
            names,
            [image for image, _, _ in labelled],
            [labels.size for _, _, labels in labelled],
            np.array([(row, label_of[shape.name], shape.box, UNKNOWN_AREA, shape.crowd) for row, shape in shapes], BOX),
            [shape.outline for _, shape in shapes],
            [Fault(image, file, cause) for image, file, labels in labelled for cause in labels.faults],
            list(dict.fromkeys(file for _, file, _ in labelled)),
        )

    def of(self, images: Iterable[str]) -> "Annotations":
        """Those of only these images."""
        wanted = set(images)
        rows = [row for row, image in enumerate(self.images) if image in wanted]
        if len(rows) == len(self.images):
            return self
        kept = np.flatnonzero(np.isin(self.boxes["image"], rows))
        boxes = self.boxes[kept]
        boxes["image"] = np.searchsorted(rows, boxes["image"])
        return replace(
            self,
            images=[self.images[row] for row in rows],
            sizes=[self.sizes[row] for row in rows],
            boxes=boxes,
            outlines=[self.outlines[at] for at in kept] if self.outlines else [],
            faults=[fault for fault in self.faults if fault.image in wanted],
        )

    def joined(self, other: "Annotations") -> "Annotations":
        """With another file's, whose classes are matched by name."""
        classes, boxes = list(dict.fromkeys(self.classes + other.classes)), other.boxes.copy()
        boxes["image"] += len(self.images)
        boxes["label"] = np.array([classes.index(name) for name in other.classes], int)[boxes["label"]]
        lists = {
            name: getattr(self, name) + getattr(other, name)
            for name in ("images", "sizes", "outlines", "faults", "files")
        }
        return replace(
            self,
            **lists,
            classes=classes,
            boxes=np.concatenate([self.boxes, boxes]),
            splits=self.splits | other.splits,
            image_ids=self.image_ids | other.image_ids,
            class_ids=other.class_ids | self.class_ids,
        )

    def settled(self, problems: Problems) -> "Annotations":
        """With its faults reported, and without any images that they spoil."""
        spoilt = problems.settle(self.faults, len(self.boxes))
        return self.of(image for image in self.images if image not in spoilt)


class Format:
    """One format's view of a tree."""

    title: ClassVar[str]

    def __init__(self, tree: Tree, outlines: bool = False) -> None:
        self.tree, self.wants_outlines = tree, outlines

    @cached_property
    def files(self) -> list[str]:
        """Those in this format, and any broken ones that were meant to be."""
        return self.find_files()

    def find_files(self) -> list[str]:
        """Work out ``files``."""
        raise NotImplementedError

    def is_standard(self) -> bool:
        """Whether data sets are published like this, as opposed to left so by a labelling tool."""
        return False

    def has_outlines(self) -> bool:
        """Whether masks can be drawn from it."""
        return False

    def read(self, split: str, problems: Problems) -> Annotations:
        """Raise ``NoSuchSplit`` if it lacks that one."""
        raise NotImplementedError


def recorded_size(sides: Iterable[float], file: str | Path) -> tuple[int, int]:
    """An image's size as its labels give it. Zero stands for unknown."""
    width, height = sides
    if not (0 <= width < LARGEST_COORDINATE and 0 <= height < LARGEST_COORDINATE):
        raise FileError(file, f"gives an image's size as {width:g}x{height:g}")
    return round(width), round(height)


def number_in(text: str | None, meaning: str) -> float:
    """With a decimal point or a decimal comma. The ``ValueError`` says what was wrong."""
    try:
        if abs(number := float((text or "").replace(",", "."))) < LARGEST_COORDINATE:
            return number
    except ValueError:
        pass
    raise ValueError(f"{meaning} should be a number, not {(text or '')[:100]!r}")
