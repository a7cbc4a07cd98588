"""Pointing a config at data, and reading it."""

from collections.abc import Sequence
from pathlib import Path

from mmengine import Config
from mmengine.registry import DATASETS, init_default_scope

from ..configs.parts import LOADERS, datasets_in, load_upright, steps_in
from ..data.dataset import LabelledImages
from ..errors import InputError
from ..tasks.task import Task


def point_at_data(config: Config, task: Task, data_root: str | None) -> None:
    """Put our data sets and image reader in the config where they serve, reading from ``data_root`` if it is given."""
    task.adopt(config, any_dataset=data_root is not None)
    for step in steps_in([config.get(part) for part in (*LOADERS, "custom_hooks")], "LoadImageFromFile"):
        if not any(value for key, value in step.items() if key not in ("type", "to_float32", "_scope_")):
            load_upright(step)  # as `predict` reads images
    for dataset in datasets_in(config).values():
        if dataset["type"] == task.dataset.__name__:
            dataset["data_root"] = str(Path(data_root or dataset["data_root"]).expanduser().absolute())
        elif data_root is not None:
            raise InputError(f"--data-root cannot stand in for {dataset['type']}; set its paths in the config")


def read_split(
    config: Config, task: Task, loader: str, classes: Sequence[str] | None, **overrides: object
) -> LabelledImages | None:
    """A loader's data set, or None where it is not one of ours and MMEngine is left to build it.

    Nothing is held out, and nothing is raised: ``problems`` has what is wrong.
    """
    options = datasets_in(config).get(loader)
    if options is None or options["type"] != task.dataset.__name__:
        return None
    init_default_scope(config.get("default_scope") or "mmengine")
    whole = dict(classes=classes or options.get("classes"), hold_out=False, strict=False)
    return DATASETS.build({**options, **whole, **overrides})
