"""Count a data set's labels, list its problems, and draw augmented samples."""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

from . import arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a shipped config's name")
    arguments.add_data_root(parser)
    parser.add_argument("--work-dir", metavar="DIR", help="where the sheet goes (default: work_dirs/CONFIG)")
    parser.add_argument("--json", action="store_true", help="print JSON and nothing else")
    arguments.add_skip_bad(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    with contextlib.redirect_stdout(sys.stderr):
        task, splits = _inspect(options)
    if options.json:
        print(json.dumps({name: _summary(data) for name, data in splits.items()}))
    else:
        for name, data in splits.items():
            _print_split(name, data, task.counted)
    return 1 if any(data.problems.errors for data in splits.values()) else 0


def _inspect(options: argparse.Namespace) -> tuple[Any, dict[str, Any]]:
    from ..errors import InputError
    from ..workflow.configs import follow_settings, read_config
    from ..workflow.data import point_at_data
    from ..workflow.fitting import fit_to_data
    from ..workflow.sheets import draw_samples
    from ..workflow.splits import read_splits
    from ..workflow.tasks import task_of

    config = read_config(options.config, arguments.settings(options))
    task = task_of(config)
    point_at_data(config, task, options.data_root)
    follow_settings(config, task)
    if (splits := read_splits(config, task, config.get("classes"))) is None:
        raise InputError(f"{options.config}: its data set is not one that this command reads; give --data-root")
    if len(splits.train) and splits.train.counts().any():
        fit_to_data(config, task, splits)
        sheet = Path(options.work_dir or Path("work_dirs", Path(config.filename).stem), "samples.jpg")
        draw_samples(task, splits.train, sheet)
        print(f"Augmented samples: {sheet}")
    return task, {loader.removesuffix("_dataloader"): data for loader, data in splits.by_loader().items()}


def _summary(data: Any) -> dict[str, Any]:
    counts = dict(zip(data.classes, data.counts().tolist(), strict=True))
    return dict(images=len(data), counts=counts, problems=[str(problem) for problem in data.problems])


def _print_split(name: str, data: Any, counted: str) -> None:
    counts = _summary(data)["counts"]
    width = max(map(len, counts), default=0)
    print(f"{name}: {len(data):,} images")
    for label, count in counts.items():
        print(f"  {label:<{width}}  {count:>13,} {counted}")
    for problem in data.problems:
        print(f"  {'error' if problem.fatal else 'note'}: {problem}")
