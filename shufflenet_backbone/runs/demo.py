"""A run on generated shapes, which needs no data."""

from pathlib import Path

from mmengine import Config

from ..atomic import new_folder
from ..compat.config_paths import SHIPPED_CONFIGS
from ..tasks.registry import task_of

DEMO_FOLDER = "demo_data"


def prepare_demo(config: Config) -> None:
    """Keep the config's model, and swap its data and schedule for small ones."""
    demo = Config.fromfile(SHIPPED_CONFIGS / "_base_" / f"demo_{task_of(config).name}.py")
    for key, value in demo.items():
        config[key] = value
    config.classes = None


def write_demo_data(config: Config) -> Path:
    """Write the demo's data into the work folder unless it is there already, and return its root."""
    root = Path(config.work_dir, DEMO_FOLDER)
    if not root.is_dir():
        try:
            with new_folder(root) as scratch:
                task_of(config).write_demo(scratch)
        except OSError:
            if not root.is_dir():  # otherwise another process of the same run was first
                raise
    return root
