"""Saves memory by activation checkpointing, and leaves BatchNorm's statistics as a single pass would."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def run_recomputed(stage: nn.Module, x: Tensor) -> Tensor:
    """Return ``stage(x)``, keeping only what passes between its layers. The backward pass computes the rest again."""
    for layer in stage.children():
        x = _recomputed(layer, x)
    return x


def _recomputed(module: nn.Module, x: Tensor) -> Tensor:
    return checkpoint(
        module,
        x,
        use_reentrant=False,
        preserve_rng_state=False,  # no layer is random, and a CUDA graph cannot record it
        context_fn=lambda: (nullcontext(), _scratch_buffers(module)),
    )


@contextmanager
def _scratch_buffers(module: nn.Module) -> Iterator[None]:
    """Swap the module's buffers for copies, so that the second forward pass does not count the batch again."""
    buffers = []
    for owner in module.modules():
        buffers += [(owner, name, buffer) for name, buffer in owner.named_buffers(recurse=False)]
    for owner, name, buffer in buffers:
        setattr(owner, name, buffer.clone())
    try:
        yield
    finally:
        for owner, name, buffer in buffers:
            setattr(owner, name, buffer)
