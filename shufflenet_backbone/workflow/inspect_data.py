"""``shufflenet inspect-data``: looking at a data set as training would see it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..configs.parts import datasets_in
from ..data.dataset import LabelledImages
from ..data.problems import few
from ..data.tree import Tree, check_ignored, parent_of
from ..errors import FileError, InputError
from ..reports.sheets import draw_samples
from ..runs.planning import fit_to_data
from ..runs.splits import read_splits
from ..tasks.reading import read_config
from ..tasks.registry import TASKS, task_named, task_of
from ..tasks.task import Task


class Reading(NamedTuple):
    """A task that a folder has labels for, and the format that they are in."""

    task: Task
    format: str


class Inspection(NamedTuple):
    """What was found in a data set. Each split has its own ``problems``."""

    task: Task
    splits: dict[str, LabelledImages]
    folder: Path  # for what the command writes
    sheet: Path | None  # of augmented samples, if there were any to draw
    remarks: list[str]
    passed_over: Counter[str]  # the files that neither split uses, by a pattern of their folder and suffix


def readings_of(data_root: str, ignore: Sequence[str] = ()) -> list[Reading]:
    """Return the tasks that a folder has labels for, the likeliest first, or raise if it has none."""
    root = Path(data_root).expanduser().absolute()
    if not root.is_dir():
        raise FileError(root, "no such folder")
    tree = Tree(root, ignore)
    tasks = [task_named(name) for name in TASKS]
    readings = []
    for task in [*tasks[1:], tasks[0]]:  # class folders come last, since other labels are often kept in such folders
        format = task.dataset.format_in(tree)
        if format:
            readings.append(Reading(task, format))
    if not readings:
        layouts = "; ".join(task.dataset.LAYOUTS for task in tasks)
        unread = [tree.relative(file) for file in tree.with_suffix(".csv", ".json", ".xml", ".txt")]
        among = f" among {few(unread)}" if unread else ""
        raise FileError(root, f"has {len(tree.images):,} images, and no known labels{among}. Looked for {layouts}")
    if any(reading.format == "masks" for reading in readings):  # which a classifier would take for photos
        return [reading for reading in readings if reading.format != "class folders"]
    return readings


def inspect_data(name: str, data_root: str | None, work_dir: str | None, overrides: Mapping[str, object]) -> Inspection:
    """Read and check the data of a config, and draw some samples as training would augment them.

    Args:
        name: A config file, or the name of a shipped config.
        data_root: The folder of the data. By default, the config's own.
        work_dir: Where the samples go. By default, ``work_dirs/CONFIG``.
        overrides: Settings of the config, by their dotted keys.
    """
    asked = read_config(name, overrides)
    task = task_of(asked)
    folder = Path(work_dir or Path("work_dirs", Path(asked.filename).stem))
    recipe = task.with_data(asked, data_root)
    settings = task.settings.read(recipe)
    splits = read_splits(task, recipe, settings)
    if splits is None:
        raise InputError(f"{name}: its data set is not one that this command reads; give --data-root")
    check_ignored(splits.train.root, overrides.get("ignore"))
    by_name = {loader.removesuffix("_dataloader"): data for loader, data in splits.by_loader().items()}
    if not (len(splits.train) and splits.train.is_labelled()):
        return Inspection(task, by_name, folder, None, [], Counter())

    settings = fit_to_data(task, recipe, settings, splits, started_from={})
    sheet = folder / "samples.jpg"
    draw_samples(task, splits.with_pipelines(task.apply(recipe, settings)).train, sheet)
    names_its_files = datasets_in(recipe)["train_dataloader"].get("ann_file")
    passed_over = Counter[str]() if names_its_files else _passed_over(list(by_name.values()))
    return Inspection(task, by_name, folder, sheet, list(settings.remarks), passed_over)


def _passed_over(splits: Sequence[LabelledImages]) -> Counter[str]:
    tree = Tree(splits[0].root, splits[0].ignore)
    used = {os.fsdecode(path) for data in splits for path in (*data.paths, *data.label_files)}
    unused = [tree.relative(file) for file in tree.files if file not in used]
    return Counter(f"{parent_of(file)}/*{Path(file).suffix}" if "/" in file else file for file in unused)
