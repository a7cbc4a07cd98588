"""Pointing a config at data, and reading it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmengine import Config
from mmengine.registry import DATASETS, init_default_scope

from ..data.configs import datasets_in
from ..data.dataset import LabelledImages
from ..data.task import Task
from ..errors import InputError
from .configs import apply_image_size


def point_at_data(config: Config, task: Task, data_root: str | None) -> None:
    task.adopt(config, any_dataset=data_root is not None)
    apply_image_size(config)
    for dataset in datasets_in(config).values():
        if dataset["type"] == task.dataset.__name__:
            dataset["data_root"] = str(Path(data_root or dataset["data_root"]).expanduser().absolute())
        elif data_root is not None:
            raise InputError(f"--data-root cannot stand in for {dataset['type']}; set its paths in the config")


def read_split(
    config: Config, task: Task, loader: str, classes: Sequence[str] | None, **overrides: Any
) -> LabelledImages | None:
    """A loader's data set, or None where it is not one of ours and MMEngine is left to build it."""
    options = datasets_in(config).get(loader)
    if options is None or options["type"] != task.dataset.__name__:
        return None
    init_default_scope(config.get("default_scope") or "mmengine")
    return DATASETS.build(dict(options, classes=classes or options.get("classes"), **overrides))
