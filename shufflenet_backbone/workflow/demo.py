"""A run on generated shapes, which needs no data."""

import os
import shutil
from pathlib import Path

from mmengine import Config

from ..compat.config_paths import SHIPPED_CONFIGS
from .tasks import task_name, task_of


def prepare_demo(config: Config) -> None:
    """Keep the config's model, and swap its data and schedule for small ones."""
    demo = Config.fromfile(SHIPPED_CONFIGS / "_base_" / f"demo_{task_name(config)}.py")
    for key, value in demo.items():
        config[key] = value
    config.classes = None


def write_demo_data(config: Config) -> Path:
    root = Path(config.work_dir, "demo_data")
    if not root.is_dir():
        partial = root.with_name(f".demo_data.{os.getpid()}")
        task_of(config).write_demo(partial)
        try:
            partial.rename(root)
        except OSError:  # another process of the same run was first
            shutil.rmtree(partial)
    return root
