"""ShuffleNet for OpenMMLab. Importing this package registers the backbone, as soon as MMEngine is imported too."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import registration
from .libraries import optional_libraries

if TYPE_CHECKING:
    from .backbone import ShuffleNet
    from .inference.predictor import Predictor
    from .kernels import accelerate
    from .pruning import prune
    from .weights.pretrained import load_backbone
    from .workflow.evaluate import evaluate
    from .workflow.export import export
    from .workflow.train import train

__version__ = "0.1.0"
__all__ = ["Predictor", "ShuffleNet", "accelerate", "evaluate", "export", "load_backbone", "prune", "train"]

# Each loads on first use, so that running an export imports no PyTorch.
_HOMES = dict(
    ShuffleNet=".backbone",
    accelerate=".kernels",
    load_backbone=".weights.pretrained",
    prune=".pruning",
    Predictor=".inference.predictor",
    train=".workflow.train",
    evaluate=".workflow.evaluate",
    export=".workflow.export",
)

registration.register_with_mmengine()


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with optional_libraries():
        return getattr(import_module(_HOMES[name], __name__), name)
