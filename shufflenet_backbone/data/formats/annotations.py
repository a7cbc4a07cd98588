"""Every format is read into the records of this module."""

from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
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
UNKNOWN_SIZE = (0, 0)
LARGEST_COORDINATE = 1e9
IGNORED_REGIONS = ("__ignore__", "ignore", "ignored", "ignored regions", "ignored-regions", "dontcare")  # their names


class Shape(NamedTuple):
    """This is one labelled object."""

    name: str  # of its class
    box: Sequence[float] | np.ndarray
    outline: Outline | None = None
    crowd: bool = False


class Labels(NamedTuple):
    """This is all that a file says of one image."""

    size: tuple[int, int]  # the recorded width and height, or zeros
    shapes: list[Shape]
    faults: list[str]  # what was wrong with each object that is not among the shapes


class LabelledImage(NamedTuple):
    """This joins an image to its labels."""

    image: str
    file: str  # that gave the labels; empty if the image has none
    labels: Labels


@dataclass
class Annotations:
    """These are a split's classes, images and objects as its files give them, not yet checked against the images."""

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
        cls, source: str | Path, labelled: Sequence[LabelledImage], classes: Sequence[str] = ()
    ) -> "Annotations":
        """Collect the labels of single images into one record.

        Args:
            source: The file or folder that messages about the whole should name.
            labelled: The images, with their labels.
            classes: The classes that come first, in this order. Any others follow by name.
        """
        used_names = {shape.name for entry in labelled for shape in entry.labels.shapes}
        names = [*classes, *sorted(used_names.difference(classes))]
        label_of = {name: label for label, name in enumerate(names)}
        boxes = []
        outlines = []
        faults = []
        for row, (image, file, labels) in enumerate(labelled):
            for shape in labels.shapes:
                boxes.append((row, label_of[shape.name], shape.box, UNKNOWN_AREA, shape.crowd))
                outlines.append(shape.outline)
            for cause in labels.faults:
                faults.append(Fault(image, file, cause))
        return cls(
            source=Path(source),
            classes=names,
            images=[entry.image for entry in labelled],
            sizes=[entry.labels.size for entry in labelled],
            boxes=np.array(boxes, BOX),
            outlines=outlines,
            faults=faults,
            files=list(dict.fromkeys(entry.file for entry in labelled)),
        )

    def of(self, images: Iterable[str]) -> "Annotations":
        """Return the annotations of only these ``images``."""
        wanted = set(images)
        rows = [row for row, image in enumerate(self.images) if image in wanted]
        if len(rows) == len(self.images):
            return self
        kept_boxes = np.flatnonzero(np.isin(self.boxes["image"], rows))
        boxes = self.boxes[kept_boxes]
        boxes["image"] = np.searchsorted(rows, boxes["image"])
        return replace(
            self,
            images=[self.images[row] for row in rows],
            sizes=[self.sizes[row] for row in rows],
            boxes=boxes,
            outlines=[self.outlines[index] for index in kept_boxes] if self.outlines else [],
            faults=[fault for fault in self.faults if fault.image in wanted],
        )

    def joined(self, other: "Annotations") -> "Annotations":
        """Return these annotations followed by the ``other`` file's. Classes are matched by name."""
        classes = list(dict.fromkeys(self.classes + other.classes))
        new_labels = np.array([classes.index(name) for name in other.classes], int)
        added_boxes = other.boxes.copy()
        added_boxes["image"] += len(self.images)
        added_boxes["label"] = new_labels[added_boxes["label"]]
        return replace(
            self,
            classes=classes,
            images=self.images + other.images,
            sizes=self.sizes + other.sizes,
            boxes=np.concatenate([self.boxes, added_boxes]),
            outlines=self.outlines + other.outlines,
            faults=self.faults + other.faults,
            files=self.files + other.files,
            splits=self.splits | other.splits,
            image_ids=self.image_ids | other.image_ids,
            class_ids=other.class_ids | self.class_ids,
        )

    def settled(self, problems: Problems) -> "Annotations":
        """Report the faults to ``problems``, and return the annotations without any images that they spoil."""
        spoilt = problems.settle(self.faults, len(self.boxes))
        return self.of(image for image in self.images if image not in spoilt)


class Format:
    """This is the base of the readers. Each finds and reads the files of one format in a data set.

    Args:
        tree: The data set's files.
        outlines: Whether the objects' polygons or masks are wanted, and not only their boxes.
    """

    title: ClassVar[str]  # the format's name in messages

    def __init__(self, tree: Tree, outlines: bool = False) -> None:
        self.tree = tree
        self.wants_outlines = outlines

    @cached_property
    def files(self) -> list[str]:
        """Return the files in this format, and any broken ones that were meant to be."""
        return self.find_files()

    def find_files(self) -> list[str]:
        """Search the tree for ``files``."""
        raise NotImplementedError

    def is_present(self) -> bool:
        """Return whether the data set has labels in this format, with outlines if those are wanted."""
        if not self.files:
            return False
        return not self.wants_outlines or self.has_outlines()

    def is_standard(self) -> bool:
        """Return whether data sets are published like this, as opposed to left so by a labelling tool."""
        return False

    def has_outlines(self) -> bool:
        """Return whether masks can be drawn from the labels."""
        return False

    def read(self, split: str, problems: Problems) -> Annotations:
        """Return a split's annotations, or raise ``NoSuchSplit`` if the data lacks it.

        Args:
            split: ``"train"``, ``"val"`` or ``"test"``.
            problems: Where to report what is wrong with the labels.
        """
        raise NotImplementedError


def recorded_size(sides: Iterable[float], file: str | Path) -> tuple[int, int]:
    """Check and round an image's size as its labels give it.

    Args:
        sides: The width and the height. Zero stands for unknown.
        file: The label file, for the message.
    """
    width, height = sides
    if not (0 <= width < LARGEST_COORDINATE and 0 <= height < LARGEST_COORDINATE):
        raise FileError(file, f"gives an image's size as {width:g}x{height:g}")
    return round(width), round(height)


def number_in(text: str | None, meaning: str) -> float:
    """Parse a number from a label file, or raise a ``ValueError`` that says what was wrong.

    Args:
        text: The number, with a decimal point or a decimal comma.
        meaning: What the number stands for, for the message.
    """
    text = text or ""
    with suppress(ValueError):
        number = float(text.replace(",", "."))
        if abs(number) < LARGEST_COORDINATE:
            return number
    raise ValueError(f"{meaning} should be a number, not {text[:100]!r}")
