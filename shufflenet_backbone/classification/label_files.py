"""Files that give each image's class: a CSV table, or a plain list."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..data.folders import class_name, match_key, read_lines
from ..data.pairing import ImageFinder
from ..data.problems import MOST_DROPPED, Fault, few, quoted
from ..data.split_names import split_of
from ..data.tables import CLASS_COLUMNS, SPLIT_COLUMNS, Table, cell
from ..data.tree import name_of, stem_of

_IMAGENET_COLUMN = "predictionstring"  # a class, and then boxes
_PLACE_COLUMNS = "xmin", "x1", "xcenter", "cx", "bbox", "bboxx", "encodedpixels", "rle"  # of boxes or masks
_SAMPLED = 20


@dataclass
class Rows:
    """What one file says, in columns."""

    file: str
    images: list[str] = field(default_factory=list)  # as it names them
    classes: list[str] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)
    faults: list[Fault] = field(default_factory=list)
    doubt: str = ""  # why it cannot be read without being told more

    def add(self, number: int, image: str, classes: Sequence[str], split: str = "") -> None:
        """Take a line, which should give one class."""
        if image and len(classes) == 1 and classes[0]:
            self.images.append(image)
            self.classes.append(class_name(classes[0]))
            self.splits.append(split_of(split))
        else:
            self.faults.append(
                Fault("", self.file, f"line {number} should give an image and one class, not {few([image, *classes])}")
            )

    def among(self, known: Sequence[str]) -> "Rows":
        """With each class as one of these names, where it was given as that or as its place among them."""
        name_by, rows = (
            {str(index): name for index, name in enumerate(known)} | {name: name for name in known},
            Rows(self.file),
        )
        rows.faults, rows.doubt = list(self.faults), self.doubt
        for image, name in zip(self.images, self.classes, strict=True):
            if name in name_by:
                rows.add(0, image, [name_by[name]])
            else:
                rows.faults.append(
                    Fault(
                        "",
                        self.file,
                        f"gives {quoted(image)} the class {quoted(name)}, which is not one of the classes",
                    )
                )
        return rows


def read_list(file: str) -> Rows:
    """Each line is an image, and then its class."""
    rows = Rows(file)
    for number, line in read_lines(Path(file)):
        fields = re.fullmatch(r"(.*[^\s,;])[\s,;]+([^\s,;]+)", line)
        rows.add(number, fields[1] if fields else line, [fields[2]] if fields else [])
    return rows


def read_table(file: str, finder: ImageFinder, label_column: str | None) -> Rows | None:
    """None if it names no images, or has no classes. It may have a column of 0s and 1s for each class."""
    if len((table := Table.read(file)).rows) < 2:
        return None

    def is_image(text: str) -> bool:
        return (key := name_of(match_key(text))) in finder.by_stem or stem_of(key) in finder.by_stem

    sample, heading = table.rows[1 :: len(table.rows) // _SAMPLED + 1], table.rows[0]
    # Class numbers can be images' stems too, but only the images' own column has no repeats.
    merits = [
        (len({cell(row, at) for row in sample if is_image(cell(row, at))}), "." in cell(sample[0], at), -at)
        for at in range(len(heading))
    ]
    if not max(merits)[0]:
        return None
    image, subset = merits.index(max(merits)), table.column(SPLIT_COLUMNS)
    others = [at for at in range(len(heading)) if at not in (image, subset) and heading[at]]
    body = list(zip(table.numbers, table.rows, strict=True))[not is_image(heading[image]) :]
    label = heading.index(label_column) if label_column in heading else table.column((*CLASS_COLUMNS, _IMAGENET_COLUMN))
    rows, one_hot = (
        Rows(file),
        len(others) > 1 and all(re.fullmatch(r"[01](\.0*)?", cell(row, at)) for row in sample for at in others),
    )
    if label_column and label_column not in heading:
        rows.doubt = f"has no column {quoted(label_column)}, only {few(heading)}"
    elif not others or (_gives_places(table) and not (one_hot or label_column)):
        return None
    elif label is None and len(others) > 1 and not one_hot:
        columns = few([heading[at] for at in others])
        rows.doubt = f"its classes could be in any of {columns}; choose with --cfg-options label_column=NAME"
    elif label is None and one_hot and _is_multi_label([row for _, row in body], others):
        rows.doubt = "is multi-label data, which gives an image several classes, and a classifier here takes one"
    label = others[0] if label is None and len(others) == 1 else label
    for number, row in () if rows.doubt else body:
        if label is None:
            classes = [heading[at] for at in others if cell(row, at).startswith("1")]
        else:
            classes = cell(row, label).split()[:1] if label == table.column([_IMAGENET_COLUMN]) else [cell(row, label)]
        rows.add(number, cell(row, image), classes, cell(row, subset))
    return rows


def _gives_places(table: Table) -> bool:
    """Whether its rows are boxes or masks. A bare x and y may only say where a photo was taken."""
    has_box = all(table.column(names) is not None for names in (["x"], ["y"], ["w", "width"]))
    return has_box or table.column(_PLACE_COLUMNS) is not None


def _is_multi_label(rows: Sequence[list[str]], columns: Sequence[int]) -> bool:
    """Whether too many rows mark several of these columns for them to be slips."""
    several = sum(sum(cell(row, at).startswith("1") for at in columns) > 1 for row in rows)
    return several > max(MOST_DROPPED * len(rows), 1)
