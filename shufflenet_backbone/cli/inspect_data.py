"""Say what a folder of data holds, list its problems, and draw augmented samples."""

import argparse
import contextlib
import json
import shlex
import sys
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
    parser.add_argument("--work-dir", metavar="DIR", help="where the sheet goes (default: work_dirs/CONFIG)")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    arguments.add_leaving_out(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    """Print each split's problems and counts, and return 1 if any problem is an error."""
    from ..workflow.inspect_data import inspect_data, readings_of

    config, root, readings = options.config, options.data_root, []
    with contextlib.redirect_stdout(sys.stderr):
        if config is None or (root is None and ("/" in config or Path(config).is_dir()) and not config.endswith(".py")):
            root = root or config or "."
            readings = readings_of(root, options.ignore or ())
            config = readings[0].task.first_config
        found = inspect_data(config, root, options.work_dir, arguments.settings(options))
    if found.sheet:
        print(f"Augmented samples: {found.sheet}", file=sys.stderr)
    sound = not any(data.problems.errors for data in found.splits.values())
    if options.json:
        print(json.dumps({name: _summary(data) for name, data in found.splits.items()}))
        return 0 if sound else 1
    _report(found, readings)
    for task, format in readings[1:]:
        print(f"It also has {format}, for {task.name}: {_command('inspect-data', task.first_config, root, None)}")
    if sound:
        print(f"\nTo train:\n  {_command('train', config, root, options)}")
    return 0 if sound else 1


def _counts(data: "LabelledImages") -> dict[str, int]:
    return dict(zip(data.classes, data.counts().tolist(), strict=True))


def _summary(data: "LabelledImages") -> dict[str, object]:
    return dict(images=len(data), counts=_counts(data), problems=[str(problem) for problem in data.problems])


def _report(found: "Inspection", readings: list["Reading"]) -> None:
    from ..data.problems import by_kind, describe

    if readings:
        print(f"This is {found.task.name} data, labelled by {readings[0].format}.")
    problems = list(dict.fromkeys(problem for data in found.splits.values() for problem in data.problems))
    for kind in (kinds := by_kind(problems)):
        print(f"{'error' if kind[0].fatal else 'note'}: {describe(kind)}")
    if len(kinds) < len(problems):
        found.folder.mkdir(parents=True, exist_ok=True)
        (found.folder / "problems.txt").write_text(
            "".join(f"{each}\n" for each in problems), "utf-8", "backslashreplace"
        )
        print(f"All {len(problems):,} are in {found.folder / 'problems.txt'}")
    for name, data in found.splits.items():
        amounts = dict(images=len(data)) if data.classes else data.amounts(found.task.counted)
        print(f"{name}: {', '.join(f'{amount:,} {unit}' for unit, amount in amounts.items())}")
        width = max(map(len, data.classes), default=0)
        for label, count in _counts(data).items():
            print(f"  {label:<{width}}  {count:>13,} {found.task.counted}")
    if unused := found.passed_over:
        shown = [
            f"{pattern} ({count:,})" if "*" in pattern else pattern
            for pattern, count in unused.most_common(_SHOWN_PATTERNS)
        ]
        more = ", ..." * (len(unused) > len(shown))
        print(f"{unused.total():,} other files are not the splits' images or their labels: {', '.join(shown)}{more}")
    print(*found.remarks, sep="\n", end="\n" * bool(found.remarks))


def _command(name: str, config: str, root: str | None, options: argparse.Namespace | None) -> str:
    """With the flags that say how the data was read."""
    words = ["shufflenet", name, config, *(["--data-root", root] if root else [])]
    if options:
        words += ["--skip-bad"] * options.skip_bad + [f"--ignore={each}" for each in options.ignore or ()]
        words += ["--image-size", "{}x{}".format(*options.image_size)] if options.image_size else []
        settings = [
            f"{key}={','.join(map(str, value)) if isinstance(value, list | tuple) else value}"
            for key, value in options.cfg_options
        ]
        words += ["--cfg-options", *settings] if settings else []
    return shlex.join(words)
