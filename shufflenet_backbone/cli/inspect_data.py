"""Say what a folder of data holds, list its problems, and draw augmented samples."""

import argparse
import contextlib
import json
import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

from . import arguments

if TYPE_CHECKING:
    from ..data.dataset import LabelledImages
    from ..workflow.inspect_data import Inspection, Reading

_SHOWN_PATTERNS = 6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet inspect-data``."""
    parser.add_argument("config", nargs="?", metavar="DIR_OR_CONFIG", help="your data; or a config, with --data-root")
    arguments.add_data_root(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="where its picture goes (default: work_dirs/CONFIG)")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    arguments.add_leaving_out(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print each split's problems and counts, and return 1 if any problem is an error."""
    from ..workflow.inspect_data import inspect_data, readings_of

    config = options.config
    root = options.data_root
    readings = []
    with contextlib.redirect_stdout(sys.stderr):  # libraries print, and --json promises nothing but JSON
        if config is None or (root is None and _is_data_folder(config)):
            root = root or config or "."
            readings = readings_of(root, options.ignore or ())
            config = readings[0].task.first_config
        inspection = inspect_data(config, root, options.work_dir, arguments.settings(options))
    if inspection.sheet:
        print(f"Augmented samples: {inspection.sheet}", file=sys.stderr)
    has_errors = any(data.problems.errors for data in inspection.splits.values())

    if options.json:
        print(json.dumps({name: _summary(data) for name, data in inspection.splits.items()}))
    else:
        _print_inspection(inspection, readings)
        for task, format in readings[1:]:
            command = _command("inspect-data", task.first_config, root, flags=[])
            print(f"It also has {format}, for {task.name}: {command}")
        if not has_errors:
            command = _command("train", config, root, _reading_flags(options))
            print(f"\nTo train:\n  {command}")
    return 1 if has_errors else 0


def _is_data_folder(word: str) -> bool:
    """Return whether the command's first word names data, and not a config."""
    if word.endswith(".py"):
        return False
    return "/" in word or Path(word).is_dir()


def _counts_by_class(data: "LabelledImages") -> dict[str, int]:
    return dict(zip(data.classes, data.counts().tolist(), strict=True))


def _summary(data: "LabelledImages") -> dict[str, object]:
    """Return what ``--json`` says of a split."""
    problems = [str(problem) for problem in data.problems]
    return dict(images=len(data), counts=_counts_by_class(data), problems=problems)


def _print_inspection(inspection: "Inspection", readings: list["Reading"]) -> None:
    if readings:
        print(f"This is {inspection.task.name} data, labelled by {readings[0].format}.")
    for name, data in inspection.splits.items():
        _print_split(name, data, inspection.task.counted)
    if inspection.passed_over:
        _print_passed_over(inspection.passed_over)
    for remark in inspection.remarks:
        print(remark)
    _print_problems(inspection)  # last, so that a long table cannot push them off the screen


def _print_problems(inspection: "Inspection") -> None:
    """Print a line for each kind of problem. If that leaves some out, list them all in a file."""
    from ..data.problems import by_kind, describe

    # Two splits may have the same problem, which is shown once.
    problems = list(dict.fromkeys(problem for data in inspection.splits.values() for problem in data.problems))
    groups = by_kind(problems)
    for group in groups:
        severity = "error" if group[0].fatal else "note"
        print(f"{severity}: {describe(group)}")
    if len(groups) < len(problems):
        file = inspection.folder / "problems.txt"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text("".join(f"{problem}\n" for problem in problems), "utf-8", "backslashreplace")
        print(f"All {len(problems):,} are in {file}")


def _print_split(name: str, data: "LabelledImages", counted: str) -> None:
    """Print a split's size, and how many of what is ``counted`` each class has."""
    amounts = dict(images=len(data)) if data.classes else data.amounts(counted)
    sizes = ", ".join(f"{amount:,} {unit}" for unit, amount in amounts.items())
    print(f"{name}: {sizes}")
    width = max((len(class_name) for class_name in data.classes), default=0)
    for class_name, count in _counts_by_class(data).items():
        if count:  # a note names the classes that have no training labels
            print(f"  {class_name:<{width}}  {count:>13,} {counted}")


def _print_passed_over(counts: Counter[str]) -> None:
    """Print the commonest patterns among the files that no split uses."""
    shown = []
    for pattern, count in counts.most_common(_SHOWN_PATTERNS):
        shown.append(f"{pattern} ({count:,})" if "*" in pattern else pattern)
    if len(counts) > _SHOWN_PATTERNS:
        shown.append("...")
    print(f"{counts.total():,} other files are not the splits' images or their labels: {', '.join(shown)}")


def _command(name: str, config: str, root: str | None, flags: list[str]) -> str:
    """Return a command for the user to copy."""
    words = ["shufflenet", name, config]
    if root:
        words += ["--data-root", root]
    return shlex.join(words + flags)


def _reading_flags(options: argparse.Namespace) -> list[str]:
    """Return the flags that make another command read the data as this one did."""
    flags = []
    if options.skip_bad:
        flags.append("--skip-bad")
    for pattern in options.ignore or ():
        flags.append(f"--ignore={pattern}")
    if options.image_size:
        width, height = options.image_size
        flags += ["--image-size", f"{width}x{height}"]
    if options.cfg_options:
        flags.append("--cfg-options")
    for key, value in options.cfg_options:
        if isinstance(value, list | tuple):
            value = ",".join(str(item) for item in value)
        flags.append(f"{key}={value}")
    return flags
