"""Runs an exported ShuffleNet model, with NumPy and Pillow and no PyTorch."""

from .errors import InputError
from .model import Model
from .results import Boxes, Mask, Ranking
from .spec import ModelSpec

__all__ = ["Boxes", "InputError", "Mask", "Model", "ModelSpec", "Ranking"]
