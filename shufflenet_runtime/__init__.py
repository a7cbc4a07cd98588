"""Runs an exported ShuffleNet model, with NumPy and Pillow and no PyTorch."""

from .embeddings import Embedding
from .errors import InputError
from .gallery import Gallery
from .model import Model
from .recogniser import Matches, Recogniser
from .results import Boxes, Mask, Ranking
from .spec import ModelSpec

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
