"""Looking at a data set as training would see it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ..data.dataset import LabelledImages
from ..errors import InputError
from ..tasks.registry import task_of
from ..tasks.task import Task
from .configs import follow_settings, read_config
from .data import point_at_data
from .fitting import fit_to_data
from .sheets import draw_samples
from .splits import read_splits


class Inspection(NamedTuple):
    """Each split has its ``problems``."""

    task: Task
    splits: dict[str, LabelledImages]
    sheet: Path | None  # of augmented samples, if there were any to draw


def inspect_data(name: str, data_root: str | None, work_dir: str | None, options: Mapping[str, object]) -> Inspection:
    """Read and check the data of the config with this name or path."""
    config, sheet = read_config(name, options), None
    task = task_of(config)
    point_at_data(config, task, data_root)
    follow_settings(config, task)
    if (splits := read_splits(config, task, config.get("classes"))) is None:
        raise InputError(f"{name}: its data set is not one that this command reads; give --data-root")
    if len(splits.train) and splits.train.counts().any():
        fit_to_data(config, task, splits)
        sheet = Path(work_dir or Path("work_dirs", Path(config.filename).stem), "samples.jpg")
        draw_samples(task, splits.train, sheet)
    by_name = {loader.removesuffix("_dataloader"): data for loader, data in splits.by_loader().items()}
    return Inspection(task, by_name, sheet)
