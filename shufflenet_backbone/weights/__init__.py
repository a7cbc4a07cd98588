"""Reading checkpoints: ours, and those published by others."""

from . import pretrained

__all__ = ["pretrained"]
