"""ShuffleNet for OpenMMLab. Importing this package registers the backbone."""

from importlib import import_module
from typing import Any

from . import compat, weights
from .backbone import ShuffleNet

__all__ = ["ShuffleNet", "compat", "weights"]

compat.install()

# These need the optional libraries, so they load on first use.
_LAZY = {"accelerate": ".kernels", "prune": ".deploy.pruning", "Predictor": ".workflow.predictor"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with compat.optional_libraries():
        return getattr(import_module(_LAZY[name], __name__), name)
