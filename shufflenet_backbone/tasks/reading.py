"""Reading a config from a file or from a checkpoint, and checking it against its task."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..configs.checking import check_file, override
from ..configs.editing import drop_pretrained
from ..configs.files import run_config_file
from ..configs.parts import FIXED_SIZE_STEPS, datasets_in, dicts_in, steps_in
from ..configs.settings import Role
from ..configs.stored import config_in, unsafe_part
from ..errors import InputError
from .registry import SAFE_SCOPES, task_of
from .task import Task

_FOR_INFERENCE = ("task", "model", "test_dataloader", "test_evaluator")
_OF_A_LOADER = ("batch_size", "sampler", "dataset")


def read_config(name: str, overrides: Mapping[str, object] | None = None) -> Config:
    """Read a config file, or a shipped config by its name. ``overrides`` set its settings by their dotted keys."""
    overrides = overrides or {}
    config, variables = run_config_file(name, overrides)
    task = task_of(config)
    check_file(config, task.vocabulary(config.model), variables)
    vocabulary = task.vocabulary({**config.model, "type": overrides.get("model.type", config.model.get("type"))})
    override(config, vocabulary, overrides, variables.read & config.keys())
    _check_readers(overrides.keys() - variables.read, config, task)
    classes = config.get("classes")
    if classes is not None:
        listed = classes if isinstance(classes, list | tuple) else [classes]
        config.classes = [str(name) for name in listed]
    return config


def read_stored_config(meta: Mapping[str, Any], path: Path, overrides: Mapping[str, object]) -> Config:
    """Return the parts of a checkpoint's config that inference needs, once they are known to name only safe types."""
    stored = config_in(meta)
    if not {"model", "test_dataloader"} <= stored.keys():
        raise InputError(f"{path}: was not trained by this package, so it has no config; give one with --config")
    advice = "If you trust it, give its config file with --config"
    if stored.get("default_scope") not in SAFE_SCOPES:
        raise InputError(f"{path}: its config has the scope {stored.get('default_scope')!r}. {advice}")

    task = task_of(stored)
    parts = {key: stored[key] for key in _FOR_INFERENCE if key in stored}
    parts["test_dataloader"] = {key: value for key, value in parts["test_dataloader"].items() if key in _OF_A_LOADER}
    drop_pretrained(parts["model"])
    fault = unsafe_part(parts, task.safe_types)
    if fault:
        raise InputError(f"{path}: its config has {fault}, which a checkpoint may not. {advice}")
    for part in dicts_in(parts):
        for key in task.untrusted_keys:
            part.pop(key, None)

    config = Config(parts | dict(default_scope=stored["default_scope"]))
    override(config, task.vocabulary(config.model), overrides)
    return config


def _check_readers(overridden: Collection[str], config: Config, task: Task) -> None:
    """Raise if a setting was given that only our own steps and models read, and the config has none of them."""
    readers_of = {name: declaration.read_by for name, declaration in task.settings.declarations().items()}
    readers_of["image_size"] = FIXED_SIZE_STEPS + task.augmenting_steps
    readers_of |= dict.fromkeys(task.settings.declarations(Role.AUGMENTS), task.augmenting_steps)
    for name, readers in readers_of.items():
        if readers and name in overridden and not steps_in([config.model, datasets_in(config)], *readers):
            raise InputError(f"nothing in {config.filename} reads the setting {name!r}; it is for {', '.join(readers)}")
