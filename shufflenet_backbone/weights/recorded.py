"""The config that a checkpoint was trained with, read as data."""

import ast
from contextlib import suppress
from typing import Any

from .files import Checkpoint


def recorded_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Ours is plain data, and MMEngine's is Python text, which is never run. It is empty for any other file."""
    meta, config = checkpoint["meta"], {}
    if isinstance(meta.get("config"), dict):
        return meta["config"]
    with suppress(SyntaxError, TypeError, ValueError, RecursionError):
        for statement in ast.parse(meta.get("cfg", "")).body:
            match statement:
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    config[name] = _data_in(value)
    return config


def _data_in(node: ast.expr) -> object:
    match node:
        case ast.Call(func=ast.Name("dict"), keywords=keywords):
            return {each.arg: _data_in(each.value) for each in keywords}
        case ast.List(items) | ast.Tuple(items):
            return list(map(_data_in, items))
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None
