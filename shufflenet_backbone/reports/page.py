"""A report as JSON, and as one HTML page that needs no other file and runs no script."""

import base64
import contextlib
import io
import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np
from PIL import Image

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.drawing import class_colour, fitted
from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.images.tones import Levels
from shufflenet_runtime.results import Boxes, Mask, Result, readable_name

from ..atomic import write_atomically
from ..data.problems import with_its_folder
from ..errors import FileError
from ..tasks.report import CURVE_POINTS, NOTHING, Example, Report

PAGE = "report.html"
LARGEST_MATRIX = 24  # classes. With more, it shows the most confused
MOST_ROWS = 1000
_PICTURE = (640, 640)


class ClassRow(NamedTuple):
    """Precision and recall are None where there is nothing to measure."""

    name: str
    total: int
    precision: float | None
    recall: float | None
    curve: list[float] | None


class Page:
    """All text from the data goes through ``escape``."""

    def __init__(
        self, report: Report, figures: Mapping[str, float], classes: Sequence[str], levels: Levels | None
    ) -> None:
        self.report, self.figures, self.classes, self.levels = report, figures, classes, levels
        true, predicted = Counter[int](), Counter[int]()
        for (truth, found), count in report.confusion.items():
            true[truth] += count
            predicted[found] += count
        self.labels = sorted({*true, *predicted} - {NOTHING})
        self.rows = []
        for label in self.labels:
            shares = (
                report.confusion[label, label] / total if total else None for total in (predicted[label], true[label])
            )
            self.rows.append(
                ClassRow(classes[label], true[label], next(shares), next(shares), report.curves.get(label))
            )

    def write(self, folder: Path, title: str) -> None:
        """Write ``report.html`` and ``report.json``."""
        write_atomically(folder / "report.json", json.dumps(self._as_json(), indent=1).encode())
        overall = [
            (escape(name), f"{value:.3f}")
            for name, value in self.figures.items()
            if "/class/" not in name and value >= 0
        ]
        page = Template(Path(__file__).with_name(PAGE).read_text()).substitute(
            title=escape(title),
            method=escape(self.report.method),
            unit=self.report.unit,
            legend=self.report.legend,
            figures=_tiles(overall),
            errors=_tiles((kind, f"{count:,}") for kind, count in self.report.errors.items()),
            classes=self._class_table(),
            confusion=self._matrix(),
            worst="".join(self._examples()) or "<p>It made no mistakes.</p>",
        )
        write_atomically(folder / PAGE, page.encode(errors="replace"))

    def _name(self, label: int) -> str | None:
        return None if label == NOTHING else self.classes[label]

    def _as_json(self) -> dict[str, object]:
        pairs = sorted(self.report.confusion.items())
        return dict(
            figures=self.figures,
            method=self.report.method,
            unit=self.report.unit,
            errors=self.report.errors,
            classes=[row._asdict() for row in self.rows],
            confusion=[
                dict(truth=self._name(truth), predicted=self._name(found), count=n) for (truth, found), n in pairs
            ],
            worst=[
                dict(image=each.path, why=each.caption) | (dict(other=each.other) if each.other else {})
                for each in self.report.worst
            ],
        )

    def _class_table(self) -> str:
        heading = [
            "Class",
            self.report.unit.capitalize(),
            "Precision",
            "Recall",
            "Precision by recall" * bool(self.report.curves),
        ]
        lines = ["".join(f"<th>{each}</th>" for each in heading)]
        by_recall = sorted(
            zip(self.labels, self.rows, strict=True), key=lambda pair: 2 if pair[1].recall is None else pair[1].recall
        )
        for label, row in by_recall[:MOST_ROWS]:
            cells = [
                f"{row.total:,}",
                *("" if each is None else f"{each:.1%}" for each in (row.precision, row.recall)),
                _curve(row, label),
            ]
            lines.append(f"<th>{_shown(row.name)}</th>" + "".join(f"<td>{each}</td>" for each in cells))
        return _table(lines)

    def _matrix(self) -> str:
        confusion, confused = self.report.confusion, Counter[int]()
        totals = {label: row.total for label, row in zip(self.labels, self.rows, strict=True)}
        for (truth, found), count in confusion.items():
            confused.update(dict.fromkeys({truth, found}, count * (truth != found)))
        shown = sorted(sorted(self.labels, key=lambda label: -confused[label])[:LARGEST_MATRIX]) + [NOTHING] * (
            NOTHING in confused
        )
        names = [_shown(name) if (name := self._name(label)) else "<i>nothing</i>" for label in shown]
        lines = ["<th></th>" + "".join(f'<th class="turned"><span>{name}</span></th>' for name in names)]
        for truth, name in zip(shown, names, strict=True):
            cells = (
                _cell(confusion[truth, found], totals.get(truth) or confused[truth], truth == found) for found in shown
            )
            lines.append(f"<th>{name}</th>{''.join(cells)}")
        return _table(lines) + f"<p>These are the {LARGEST_MATRIX} most confused classes.</p>" * (
            len(self.labels) > LARGEST_MATRIX
        )

    def _examples(self) -> Iterator[str]:
        for example in self.report.worst:
            with contextlib.suppress(FileError):  # scoring has named it
                paths = [example.path, *filter(None, [example.other])]
                images = [read_image(path, self.levels, page=0) for path in paths]
                sides = self._picture(images[0], example, "truth") + self._picture(images[-1], example, "found")
                caption = f"<b>{escape(' and '.join(map(with_its_folder, paths)))}</b>: {escape(example.caption)}"
                yield f"<figure><figcaption>{caption}</figcaption>{sides}</figure>"

    def _picture(self, image: np.ndarray, example: Example, side: str) -> str:
        result: Result = getattr(example, side)
        small = fitted(image, _PICTURE)
        if isinstance(result, Boxes):
            result = result._replace(boxes=result.boxes * np.tile(np.divide(small.size, Size.of_shape(image.shape)), 2))
        elif isinstance(result, Mask):
            small = small.resize(Size.of_shape(result.labels.shape))
        Image.fromarray(result.draw(small, self.classes)).save(content := io.BytesIO(), "JPEG", quality=80)
        return f'<img alt="{side}" src="data:image/jpeg;base64,{base64.b64encode(content.getvalue()).decode()}">'


def _shown(name: str) -> str:
    return escape(readable_name(name))


def _tiles(figures: Iterable[tuple[str, str]]) -> str:
    return "".join(f"<div><b>{value}</b>{name}</div>" for name, value in figures)


def _table(lines: Iterable[str]) -> str:
    return f"<table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _cell(count: int, total: int, right: bool) -> str:
    shade = f"rgba({'30,140,70' if right else '210,50,40'},{0.7 * (count / max(total, 1)) ** 0.5:.2f})"
    return f'<td style="background:{shade}">{count:,}</td>' if count else "<td></td>"


def _curve(row: ClassRow, label: int) -> str:
    if row.curve is None:
        return ""
    points = " ".join(
        f"{120 * at / (CURVE_POINTS - 1):.0f},{60 - 58 * precision:.0f}" for at, precision in enumerate(row.curve)
    )
    dot = (
        f'<circle cx="{120 * (row.recall or 0):.0f}" cy="{60 - 58 * row.precision:.0f}" r="3"/>'
        if row.precision
        else ""
    )
    area = f'<polygon points="0,60 {points} 120,60" fill="rgb{class_colour(label)}" opacity=".6"/>'
    return f'<svg width="120" height="60">{area}{dot}</svg>'
