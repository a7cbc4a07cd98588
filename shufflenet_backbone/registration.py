"""Putting the backbone in MMEngine's registry, without being the one to import MMEngine and so PyTorch."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType

# A package that holds one of these imports MMEngine first of all, so none is half run when its turn comes.
_REGISTERING = ("backbone.network", "weights.pretrained")
_MENDING = ("compat.mmcv_finder", "compat.safe_globals", "compat.config_paths", "compat.find_loader")


def register_with_mmengine() -> None:
    """Now if it has been imported, and otherwise straight after it is."""
    if "mmengine" in sys.modules:
        _register()
    else:
        sys.meta_path.insert(0, _AfterMMEngine())


def _register() -> None:
    for name in _REGISTERING:
        import_module(f".{name}", __package__)
    for name in _MENDING:
        import_module(f".{name}", __package__).install()


class _AfterMMEngine:
    searching = False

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
