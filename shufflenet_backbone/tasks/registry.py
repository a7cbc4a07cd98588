"""The list of tasks. Only the one in use has its libraries imported."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import NamedTuple

from mmengine import Config

from ..errors import check_choice
from .task import Task


class Entry(NamedTuple):
    """Where a task's class is, and the ``default_scope`` by which a stock config for that task is known."""

    place: str
    scope: str | None = None


TASKS = {
    "classification": Entry("shufflenet_backbone.classification:ClassificationTask"),
    "detection": Entry("shufflenet_backbone.detection:DetectionTask", "mmdet"),
    "segmentation": Entry("shufflenet_backbone.segmentation:SegmentationTask", "mmseg"),
    "embedding": Entry("shufflenet_backbone.embedding:EmbeddingTask"),
}
SAFE_SCOPES = ("mmengine", *(entry.scope for entry in TASKS.values() if entry.scope))


def task_named(name: str) -> Task:
    """Return the task of this name, and register its models, data set and metrics with MMEngine."""
    check_choice("task", name, TASKS)
    return resolve_name(TASKS[name].place)()


def task_of(config: Config | Mapping[str, object]) -> Task:
    """Return the task that the config names. One that names none has that of its scope, or else the first."""
    if config.get("task"):
        return task_named(str(config.get("task")))
    for name, entry in TASKS.items():
        if entry.scope and entry.scope == config.get("default_scope"):
            return task_named(name)
    return task_named(next(iter(TASKS)))
