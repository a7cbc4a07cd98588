"""A run on generated shapes, which needs no data."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..atomic import new_folder
from ..compat.config_paths import SHIPPED_CONFIGS
from ..configs.stored import training_data
from ..tasks.task import Task

DEMO_FOLDER = "demo_data"


def demo_config(task: Task) -> Config:
    """Return the small data set and the short schedule that take the place of a config's own."""
    demo = Config.fromfile(SHIPPED_CONFIGS / "_base_" / f"demo_{task.name}.py")
    demo.classes = None
    return demo


def write_demo_data(task: Task, work_dir: str) -> Path:
    """Write the demo's data into the work folder unless it is there already, and return its root."""
    root = Path(work_dir, DEMO_FOLDER)
    if root.is_dir():
        return root
    try:
        with new_folder(root) as scratch:
            task.write_demo(scratch)
    except OSError:
        if not root.is_dir():  # otherwise another process of the same run was first
            raise
    return root


def was_a_demo(meta: Mapping[str, Any]) -> bool:
    """Return whether the run that wrote a checkpoint trained on the demo's data."""
    return Path(training_data(meta).get("data_root", "")).name == DEMO_FOLDER
