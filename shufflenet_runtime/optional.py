"""Imports the libraries that the runtime can do without."""

from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def installed(name: str) -> ModuleType | None:
    """Return the library of this name, or None if it cannot be imported."""
    try:
        return import_module(name)
    except ImportError:
        return None
