"""Looking at a data set as training would see it."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ..configs.parts import datasets_in
from ..configs.reading import follow_settings, read_config
from ..data.dataset import LabelledImages
from ..data.problems import few
from ..data.tree import Tree, check_ignored, parent_of
from ..errors import FileError, InputError
from ..reports.sheets import draw_samples
from ..runs.data import point_at_data
from ..runs.fitting import fit_to_data
from ..runs.splits import read_splits
from ..tasks.registry import TASKS, task_of
from ..tasks.task import Task


class Reading(NamedTuple):
    """A task that a folder has labels for."""

    task: Task
    format: str


class Inspection(NamedTuple):
    """Each split has its ``problems``."""

    task: Task
    splits: dict[str, LabelledImages]
    folder: Path  # for what it writes
    sheet: Path | None  # of augmented samples, if there were any to draw
    remarks: list[str]
    passed_over: Counter[str]  # the files that neither split uses, by a pattern of their folder and suffix


def readings_of(data_root: str, ignore: Sequence[str] = ()) -> list[Reading]:
    """The likeliest first. Class folders come last, since other labels are often kept in such folders too."""
    if not (root := Path(data_root).expanduser().absolute()).is_dir():
        raise FileError(root, "no such folder")
    tree, tasks = Tree(root, ignore), [task_of(dict(task=name)) for name in TASKS]
    readings = [Reading(task, found) for task in [*tasks[1:], tasks[0]] if (found := task.dataset.format_in(tree))]
    if not readings:
        layouts = "; ".join(task.dataset.LAYOUTS for task in tasks)
        unread = [tree.relative(file) for file in tree.with_suffix(".csv", ".json", ".xml", ".txt")]
        among = f" among {few(unread)}" * bool(unread)
        raise FileError(root, f"has {len(tree.images):,} images, and no known labels{among}. Looked for {layouts}")
    # A classifier would take the masks in those folders for photos.
    has_masks = any(each.format == "masks" for each in readings)
    return [each for each in readings if not (has_masks and each.format == "class folders")]


def inspect_data(name: str, data_root: str | None, work_dir: str | None, options: Mapping[str, object]) -> Inspection:
    """Read and check the data of the config with this name or path."""
    config, sheet, remarks = read_config(name, options), None, []
    task, folder = task_of(config), Path(work_dir or Path("work_dirs", Path(config.filename).stem))
    point_at_data(config, task, data_root)
    follow_settings(config, task)
    if (splits := read_splits(config, task, config.get("classes"))) is None:
        raise InputError(f"{name}: its data set is not one that this command reads; give --data-root")
    check_ignored(splits.train.root, options.get("ignore"))
    if len(splits.train) and splits.train.is_labelled():
        fit_to_data(config, task, splits)
        draw_samples(task, splits.train, sheet := folder / "samples.jpg")
        remarks = task.remarks_on(config, splits.train)
    by_name = {loader.removesuffix("_dataloader"): data for loader, data in splits.by_loader().items()}
    whole = sheet and not datasets_in(config)["train_dataloader"].get("ann_file")
    return Inspection(task, by_name, folder, sheet, remarks, _passed_over([*by_name.values()]) if whole else Counter())


def _passed_over(splits: Sequence[LabelledImages]) -> Counter[str]:
    tree = Tree(splits[0].root, splits[0].ignore)
    used = {os.fsdecode(path) for data in splits for paths in (data.paths, data.label_files) for path in paths}
    unused = (tree.relative(file) for file in tree.files if file not in used)
    return Counter(f"{parent_of(file)}/*{Path(file).suffix}" if "/" in file else file for file in unused)
