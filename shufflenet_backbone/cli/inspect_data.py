"""Count a data set's labels, list its problems, and draw augmented samples."""

import argparse
import contextlib
import json
import sys
from typing import TYPE_CHECKING, Any

from . import arguments

if TYPE_CHECKING:
    from ..data.dataset import LabelledImages


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet inspect-data``."""
    parser.add_argument("config", help="a config file, or a shipped config's name")
    arguments.add_data_root(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="where the sheet goes (default: work_dirs/CONFIG)")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    arguments.add_skip_bad(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print each split's counts and problems, and return 1 if any problem is an error."""
    from ..workflow.inspection import inspect_data

    with contextlib.redirect_stdout(sys.stderr):
        task, splits, sheet = inspect_data(
            options.config, options.data_root, options.work_dir, arguments.settings(options)
        )
    if sheet:
        print(f"Augmented samples: {sheet}", file=sys.stderr)
    if options.json:
        print(json.dumps({name: _summary(data) for name, data in splits.items()}))
    else:
        for name, data in splits.items():
            _print_split(name, data, task.counted)
    return 1 if any(data.problems.errors for data in splits.values()) else 0


def _summary(data: "LabelledImages") -> dict[str, Any]:
    counts = dict(zip(data.classes, data.counts().tolist(), strict=True))
    return dict(images=len(data), counts=counts, problems=[str(problem) for problem in data.problems])


def _print_split(name: str, data: "LabelledImages", counted: str) -> None:
    counts = _summary(data)["counts"]
    width = max(map(len, counts), default=0)
    print(f"{name}: {len(data):,} images")
    for label, count in counts.items():
        print(f"  {label:<{width}}  {count:>13,} {counted}")
    for problem in data.problems:
        print(f"  {'error' if problem.fatal else 'note'}: {problem}")
