"""Runs an exported ShuffleNet model, with NumPy and Pillow and no PyTorch."""

from importlib import import_module
from typing import TYPE_CHECKING

from .errors import InputError
from .model import Model
from .results.embeddings import Embedding
from .results.result import Boxes, Mask, Ranking
from .spec import ModelSpec

if TYPE_CHECKING:
    from .faces.gallery import Gallery
    from .faces.recogniser import Matches, Recogniser

__all__ = [
    "Boxes",
    "Embedding",
    "Gallery",
    "InputError",
    "Mask",
    "Matches",
    "Model",
    "ModelSpec",
    "Ranking",
    "Recogniser",
]

# These load on first use, which spares every other model a twentieth of its start-up.
_HOMES = dict(Gallery=".faces.gallery", Matches=".faces.recogniser", Recogniser=".faces.recogniser")


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name], __name__), name)
