"""Configs from checkpoints, which are data and are not trusted."""

from collections.abc import Collection, Mapping
from typing import Any

from .parts import dicts_in

StoredConfig = Mapping[str, Any]


def config_in(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config in a checkpoint's ``meta``, unchecked. It is empty for a file from elsewhere."""
    stored = meta.get("config")
    return stored if isinstance(stored, dict) else {}


def training_data(meta: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the arguments of the data set that a checkpoint was trained on, which are empty if they are unknown."""
    for part in dicts_in(config_in(meta).get("train_dataloader")):
        if part.get("split") == "train":
            return part
    return {}


def unsafe_part(value: object, safe_types: Collection[str]) -> str | None:
    """Describe the first thing in a stored value that could run code or open a file, or return None."""
    if isinstance(value, dict):
        if "type" in value and str(value["type"]) not in safe_types:
            return f"the type {value['type']!r}"
        if isinstance(value.get("class_weight"), str):  # MMSeg would unpickle that path
            return "a file to load"
        items = list(value.values())
    elif isinstance(value, list | tuple):
        if len(value) == 2 and value[0] in ("type", "_scope_"):  # dict() would make a config of such pairs
            return "a setting written as a pair"
        items = list(value)
    elif isinstance(value, str | int | float | None):
        return None
    else:
        return f"a {type(value).__name__}"
    for item in items:
        fault = unsafe_part(item, safe_types)
        if fault:
            return fault
    return None
