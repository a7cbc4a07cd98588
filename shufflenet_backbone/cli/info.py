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

    facts = {model: facts_of(model) for model in options.models}
    if options.json:
        print(json.dumps({model: each._asdict() for model, each in facts.items()}))
        return 0
    columns = [{"": model} | _cells(each) for model, each in facts.items()]
    rows = list(dict.fromkeys(row for column in columns for row in column))
    widths = [max(map(len, column.values())) for column in columns]
    for row in rows:
        cells = (f"{column.get(row, ''):>{width}}" for column, width in zip(columns, widths, strict=True))
        print(f"{row:<{max(map(len, rows))}}", *cells, sep="  ")
    return 0


def _cells(facts: "Facts") -> dict[str, str]:
    counts = {"parameters, M": facts.parameters, "multiply-adds, M": facts.multiply_adds, "file, MB": facts.bytes}
    return (
        dict(task=facts.task, classes=str(facts.classes), input=str(facts.input))
        | {name: "" if count is None else f"{count / 1e6:.2f}" for name, count in counts.items()}
        | {f"{precision} ms": f"{ms:.2f}" for precision, ms in facts.ms.items()}
        | {name: f"{score:.3f}" for name, score in facts.scores.items()}
    )
