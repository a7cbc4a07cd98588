"""Supplies ``mmcv._ext`` when MMCV has no compiled ops.

MMDet's own scripts, and spawned workers, import that module before they read a config. So a .pth file
runs a copy of this one as Python starts, and it must import nothing heavy.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec


class SubstituteOpsFinder:
    """A finder for ``sys.meta_path`` that answers for ``mmcv._ext`` alone, with ``mmcv_ops``."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        """Return the spec of ``mmcv._ext``, or None for any other module. Only a match imports PyTorch."""
        if name != "mmcv._ext":
            return None
        ops = import_module("shufflenet_backbone.compat.mmcv_ops")
        return ModuleSpec(name, ops.Loader())


def install() -> None:
    """Add the finder to ``sys.meta_path``, unless it is there already."""
    # Finders are compared by name, because the .pth file's copy of this module has a class of its own.
    installed = [type(finder).__name__ for finder in sys.meta_path]
    if SubstituteOpsFinder.__name__ not in installed:
        sys.meta_path.append(SubstituteOpsFinder())  # last in line, so that compiled ops always win
