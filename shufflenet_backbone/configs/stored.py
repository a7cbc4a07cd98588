"""Configs from checkpoints, which are data and are not trusted."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..errors import InputError
from ..tasks.registry import TASKS, task_of
from ..weights.files import Checkpoint
from .parts import dicts_in, unsafe_part
from .reading import drop_pretrained

SAFE_SCOPES = ("mmengine", *filter(None, TASKS.values()))


def config_in(checkpoint: Checkpoint) -> dict[str, Any]:
    """As it was stored, and unchecked. It is empty for a file from elsewhere."""
    return stored if isinstance(stored := checkpoint["meta"].get("config"), dict) else {}


def stored_config(checkpoint: Checkpoint, path: str | Path) -> Config:
    """The model and evaluation parts of a checkpoint's config, once they are known to name only safe types."""
    stored = config_in(checkpoint)
    if not {"model", "test_dataloader"} <= stored.keys():
        raise InputError(f"{path}: was not trained by this package, so it has no config; give one with --config")
    parts = {key: stored[key] for key in ("task", "model", "test_dataloader", "test_evaluator") if key in stored}
    parts["test_dataloader"] = {
        key: value for key, value in parts["test_dataloader"].items() if key in ("batch_size", "sampler", "dataset")
    }
    drop_pretrained(parts["model"])
    advice = "If you trust it, give its config file with --config"
    if stored.get("default_scope") not in SAFE_SCOPES:
        raise InputError(f"{path}: its config has the scope {stored.get('default_scope')!r}. {advice}")
    if (fault := unsafe_part(parts, task_of(stored).safe_types)) is not None:
        raise InputError(f"{path}: its config has {fault}, which a checkpoint may not. {advice}")
    for part in dicts_in(parts):
        for key in ("_scope_", "backend_args", "file_client_args", "label_ids_dir"):
            part.pop(key, None)
    return Config(parts | dict(default_scope=stored["default_scope"]))


def training_data(meta: Mapping[str, Any]) -> Mapping[str, Any]:
    """The options of the data set that a checkpoint was trained on, if they are known."""
    stored = meta.get("config")
    loader = stored.get("train_dataloader") if isinstance(stored, dict) else None
    return next((part for part in dicts_in(loader) if part.get("split") == "train"), {})
