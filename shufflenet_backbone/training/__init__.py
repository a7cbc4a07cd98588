"""MMEngine's runner, made exact on resuming and careful with checkpoints."""

from . import optimizer, progress, quantisation_aware
from .runner import Trainer

__all__ = ["Trainer", "optimizer", "progress", "quantisation_aware"]
