"""Runs TorchScript's tracer. The latest PyTorch has taken it out of ``torch.jit``, but pnnx reads what it writes."""

import warnings
from pathlib import Path

from torch import Tensor, nn
from torch.jit._trace import trace


def save_traced(module: nn.Module, example: Tensor, file: Path) -> None:
    """Trace the module on an input of the example's size, and write the result to ``file``."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about sizes becoming constants, and about TorchScript itself
        trace(module, example, check_trace=False).save(str(file))
