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
    from .workflow.predict import predict
    from .workflow.train import train

__version__ = "0.1.0"
__all__ = ["Predictor", "ShuffleNet", "accelerate", "evaluate", "export", "load_backbone", "predict", "prune", "train"]

# Each name is imported on first use, so that running an export imports no PyTorch.
_MODULE_OF = dict(
    ShuffleNet=".backbone",
    accelerate=".kernels",
    load_backbone=".weights.pretrained",
    prune=".pruning",
    Predictor=".inference.predictor",
    train=".workflow.train",
    evaluate=".workflow.evaluate",
    export=".workflow.export",
    predict=".workflow.predict",
)

registration.register_with_mmengine()


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with optional_libraries():
        module = import_module(_MODULE_OF[name], __name__)
    return getattr(module, name)
