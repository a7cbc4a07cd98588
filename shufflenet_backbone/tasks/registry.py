"""The tasks. Only the one in use has its libraries imported."""

from collections.abc import Mapping
from importlib import import_module

from mmengine import Config

from ..errors import check_choice
from .task import Task

# Each names a package beside this one, which has a ``Task`` of that name; and the scope of the stock configs for it.
TASKS = {
    "classification": None,
    "detection": "mmdet",
    "segmentation": "mmseg",
    "embedding": None,
}


def task_of(config: Config | Mapping[str, object]) -> Task:
    """The one that the config's ``task`` names; or else that of its scope; or else the first."""
    by_scope = (name for name, scope in TASKS.items() if scope and scope == config.get("default_scope"))
    name = str(config.get("task") or next(by_scope, next(iter(TASKS))))
    check_choice("task", name, TASKS)
    return getattr(import_module(f"..{name}", __package__), name.capitalize())()
