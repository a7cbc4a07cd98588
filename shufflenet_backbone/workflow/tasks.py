"""Which task a config is for. Only that task's libraries are imported."""

from importlib import import_module
from typing import Any

from ..data.task import Task

_TASK_OF_SCOPE = {"mmdet": "detection", "mmseg": "segmentation"}


def task_name(config: Any) -> str:
    return _TASK_OF_SCOPE.get(config.get("default_scope"), "classification")


def task_of(config: Any) -> Task:
    name = task_name(config)
    return getattr(import_module(f"..{name}", __package__), name.capitalize())()
