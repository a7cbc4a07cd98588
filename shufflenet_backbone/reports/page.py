"""Writing a report as JSON, and as one HTML page that needs no other file and runs no script.

This file works out what the page shows. All the markup is in the template, ``report.html``, which escapes every value.
"""

import base64
import io
import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from shufflenet_runtime.images.drawing import class_colour
from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.images.tones import Levels
from shufflenet_runtime.results import readable_name

from ..atomic import write_atomically
from ..data.problems import with_its_folder
from ..errors import FileError
from ..tasks.report import NOTHING, Report

PAGE = "report.html"
LARGEST_MATRIX = 24  # classes. With more, it shows the most confused
MOST_ROWS = 1000  # in the table of classes


class ClassRow(NamedTuple):
    """A class's figures. Precision and recall are None where there is nothing to measure."""

    name: str
    total: int
    precision: float | None
    recall: float | None
    curve: list[float] | None  # precision at even steps of recall


class _MatrixCell(NamedTuple):
    """One pair of a true and a predicted class."""

    count_of_pair: int
    share_of_row: float
    is_right: bool


class _MatrixRow(NamedTuple):
    """A true class in the confusion matrix. The columns are the same classes in the same order."""

    name: str | None  # None where no object was there, or none was found
    cells: list[_MatrixCell]


class _DrawnExample(NamedTuple):
    """One of the worst images, with its two pictures as JPEG in base 64."""

    files: list[str]
    caption: str
    truth: str
    prediction: str


class Page:
    """A report, ready to be written.

    Args:
        report: What the model got wrong.
        figures: The metrics, by name.
        classes: The name of each of the report's labels.
        levels: The values of black and white in images of more than 8 bits, if training fixed them.
    """

    def __init__(
        self, report: Report, figures: Mapping[str, float], classes: Sequence[str], levels: Levels | None
    ) -> None:
        self._report = report
        self._figures = figures
        self._classes = classes
        self._levels = levels
        self._row_by_label = _class_rows(report, classes)

    def write(self, folder: Path, title: str) -> None:
        """Write ``report.html`` and ``report.json`` into the folder."""
        write_atomically(folder / "report.json", json.dumps(self._as_json(), indent=1).encode())
        # A file's name may hold bytes that are not UTF-8.
        write_atomically(folder / PAGE, self._as_html(title).encode(errors="replace"))

    def _name_of(self, label: int) -> str | None:
        return None if label == NOTHING else self._classes[label]

    def _as_json(self) -> dict[str, object]:
        confusion = []
        for (truth, predicted), count in sorted(self._report.confusion.items()):
            confusion.append(dict(truth=self._name_of(truth), predicted=self._name_of(predicted), count=count))
        worst = []
        for example in self._report.worst:
            entry = dict(image=example.path, why=example.caption)
            if example.other:
                entry["other"] = example.other
            worst.append(entry)
        return dict(
            figures=self._figures,
            method=self._report.method,
            unit=self._report.unit,
            errors=self._report.errors,
            classes=[row._asdict() for row in self._row_by_label.values()],
            confusion=confusion,
            worst=worst,
        )

    def _as_html(self, title: str) -> str:
        environment = jinja2.Environment(
            autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
        )
        environment.filters.update(readable_name=readable_name, class_colour=class_colour)
        template = environment.from_string(Path(__file__).with_name(PAGE).read_text("utf-8"))
        # A negative figure is one that had nothing to measure.
        overall = {name: value for name, value in self._figures.items() if "/class/" not in name and value >= 0}
        return template.render(
            title=title,
            report=self._report,
            figures=overall,
            class_rows=self._least_found_first()[:MOST_ROWS],
            class_count=len(self._row_by_label),
            matrix=self._matrix(),
            largest_matrix=LARGEST_MATRIX,
            examples=self._drawn_examples(),
        )

    def _least_found_first(self) -> list[tuple[int, ClassRow]]:
        """Return each label with its row, by rising recall. Classes that the data lacks come last."""

        def recall_of(label_and_row: tuple[int, ClassRow]) -> float:
            _, row = label_and_row
            return math.inf if row.recall is None else row.recall

        return sorted(self._row_by_label.items(), key=recall_of)

    def _matrix(self) -> list[_MatrixRow]:
        """Return the confusion matrix of the classes that take part in the most mistakes."""
        confusion = self._report.confusion
        mistakes = Counter[int]()  # by label, whether it was the true or the predicted one
        for (truth, predicted), count in confusion.items():
            if truth != predicted:
                mistakes[truth] += count
                mistakes[predicted] += count
        most_confused = sorted(self._row_by_label, key=lambda label: -mistakes[label])
        labels = sorted(most_confused[:LARGEST_MATRIX])
        if NOTHING in mistakes:
            labels.append(NOTHING)

        rows = []
        for truth in labels:
            # The row of false alarms has no total of its own.
            total = mistakes[truth] if truth == NOTHING else self._row_by_label[truth].total
            cells = []
            for predicted in labels:
                count = confusion[truth, predicted]
                cells.append(_MatrixCell(count, count / max(total, 1), truth == predicted))
            rows.append(_MatrixRow(self._name_of(truth), cells))
        return rows

    def _drawn_examples(self) -> Iterator[_DrawnExample]:
        """Yield the worst images that can still be read. Scoring has already named any that cannot."""
        for example in self._report.worst:
            paths = [example.path, example.other] if example.other else [example.path]
            try:
                images = [read_image(path, self._levels, page=0) for path in paths]
            except FileError:
                continue
            yield _DrawnExample(
                files=[with_its_folder(path) for path in paths],
                caption=example.caption,
                truth=_as_base64_jpeg(self._report.draw(example.truth, images[0], self._classes)),
                prediction=_as_base64_jpeg(self._report.draw(example.found, images[-1], self._classes)),
            )


def _class_rows(report: Report, classes: Sequence[str]) -> dict[int, ClassRow]:
    """Return the figures of each label that was true or predicted at least once, in the labels' order."""
    true_counts = Counter[int]()
    predicted_counts = Counter[int]()
    for (truth, predicted), count in report.confusion.items():
        true_counts[truth] += count
        predicted_counts[predicted] += count
    rows = {}
    for label in sorted({*true_counts, *predicted_counts} - {NOTHING}):
        right = report.confusion[label, label]
        rows[label] = ClassRow(
            name=classes[label],
            total=true_counts[label],
            precision=right / predicted_counts[label] if predicted_counts[label] else None,
            recall=right / true_counts[label] if true_counts[label] else None,
            curve=report.curves.get(label),
        )
    return rows


def _as_base64_jpeg(rgb: np.ndarray) -> str:
    content = io.BytesIO()
    Image.fromarray(rgb).save(content, "JPEG", quality=80)
    return base64.b64encode(content.getvalue()).decode()
