"""Runs an exported ShuffleNet model, with NumPy and Pillow and no PyTorch."""

from typing import TYPE_CHECKING

from .errors import InputError
from .model import Model
from .results import Boxes, Embedding, Mask, Ranking
from .spec import ModelSpec

if TYPE_CHECKING:
    from .faces.gallery import Gallery
    from .faces.recogniser import Matches, Recogniser

__version__ = "0.1.0"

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


def __getattr__(name: str) -> object:
    """Import the face classes on first use, which spares every other model a twentieth of its start-up."""
    if name == "Gallery":
        from .faces.gallery import Gallery

        return Gallery
    if name == "Matches":
        from .faces.recogniser import Matches

        return Matches
    if name == "Recogniser":
        from .faces.recogniser import Recogniser

        return Recogniser
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
