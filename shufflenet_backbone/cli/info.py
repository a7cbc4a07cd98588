"""Compare models: their sizes, their speed on this machine, and the scores that training stored."""

import argparse
import json
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ..workflow.info import Facts


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet info``."""
    parser.add_argument("models", nargs="+", metavar="MODEL", help="checkpoints, or exports' folders")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")


def run(options: argparse.Namespace) -> int:
    """Print a column for each model."""
    from ..workflow.info import facts_of

    facts_by_model = {model: facts_of(model) for model in options.models}
    if options.json:
        print(json.dumps({model: facts._asdict() for model, facts in facts_by_model.items()}))
    else:
        _print_table([_column(model, facts) for model, facts in facts_by_model.items()])
    return 0


def _column(model: str, facts: "Facts") -> dict[str, str]:
    """Return a model's cells by the headings of their rows. The row of the models' names has an empty heading."""
    cells = {
        "": model,
        "task": facts.task,
        "classes": str(facts.classes),
        "input": str(facts.input),
        "parameters, M": _in_millions(facts.parameters),
        "multiply-adds, M": _in_millions(facts.multiply_adds),
        "file, MB": _in_millions(facts.bytes),
    }
    for precision, milliseconds in facts.ms.items():
        cells[f"{precision} ms"] = f"{milliseconds:.2f}"
    for name, score in facts.scores.items():
        cells[name] = f"{score:.3f}"
    return cells


def _in_millions(count: int | None) -> str:
    return "" if count is None else f"{count / 1e6:.2f}"


def _print_table(columns: list[dict[str, str]]) -> None:
    """Print a row for each heading that any column has."""
    headings = dict.fromkeys(heading for column in columns for heading in column)
    heading_width = max(len(heading) for heading in headings)
    widths = [max(len(cell) for cell in column.values()) for column in columns]
    for heading in headings:
        cells = [column.get(heading, "").rjust(width) for column, width in zip(columns, widths, strict=True)]
        print(heading.ljust(heading_width), *cells, sep="  ")
