"""Puts the backbone in MMEngine's registry, without importing MMEngine.

Importing MMEngine imports PyTorch, which is slow and not always needed. So registration waits until something else
has imported it.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# Each package that holds one of these modules imports MMEngine before anything else. Otherwise a module could trigger
# the registration from its own imports, and be only half run when the registration imports it.
_REGISTERING = ("backbone.network", "weights.pretrained")  # importing these registers their classes
_WORKAROUNDS = ("compat.mmcv_finder", "compat.safe_globals", "compat.config_paths", "compat.find_loader")


def register_with_mmengine() -> None:
    """Register now if MMEngine has been imported, and otherwise straight after it is."""
    if "mmengine" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AfterMMEngine())


def _register() -> None:
    for name in _REGISTERING:
        import_module(f".{name}", __package__)
    for name in _WORKAROUNDS:
        import_module(f".{name}", __package__).install()


class _AfterMMEngine:
    """A finder for ``sys.meta_path`` that lets the other finders find MMEngine, and registers once it has run."""

    searching = False  # whether the present search is this finder's own, which it must not answer

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name != "mmengine" or self.searching:
            return None
        self.searching = True
        try:
            spec = find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register()

            vars(spec.loader)["exec_module"] = execute_and_register
        return spec
