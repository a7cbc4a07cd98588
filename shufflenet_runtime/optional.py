"""Libraries that the runtime can do without."""

from functools import cache
from importlib import import_module
from types import ModuleType


@cache
def installed(name: str) -> ModuleType | None:
    """The library, if it can be imported."""
    try:
        return import_module(name)
    except ImportError:
        return None
