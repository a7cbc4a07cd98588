"""Reads the config that a checkpoint was trained with, as data."""

import ast
from contextlib import suppress
from typing import Any

from .files import Checkpoint


def recorded_config(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the config that the checkpoint stores, or an empty dict if it has none.

    Our checkpoints store plain data. MMEngine's store Python text, which is parsed here and never run.
    """
    meta = checkpoint["meta"]
    if isinstance(meta.get("config"), dict):
        return meta["config"]
    config = {}
    with suppress(SyntaxError, TypeError, ValueError, RecursionError):
        for statement in ast.parse(meta.get("cfg", "")).body:
            match statement:
                case ast.Assign(targets=[ast.Name(name)], value=value):
                    config[name] = _data_in(value)
    return config


def _data_in(node: ast.expr) -> object:
    """Return the value of a literal or of a ``dict(...)`` call. Any other expression gives None."""
    match node:
        case ast.Call(func=ast.Name("dict"), keywords=keywords):
            return {keyword.arg: _data_in(keyword.value) for keyword in keywords}
        case ast.List(items) | ast.Tuple(items):
            return list(map(_data_in, items))
    with suppress(ValueError, TypeError):
        return ast.literal_eval(node)
    return None
