"""Activation checkpointing that leaves BatchNorm's statistics as one pass would."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


def run_recomputed(stage: nn.Module, x: Tensor) -> Tensor:
    """``stage(x)``, keeping only what passes between its layers: the backward pass computes the rest again."""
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
    """The second forward pass would count the batch again, so it updates copies."""
    buffers = [(owner, *named) for owner in module.modules() for named in owner.named_buffers(recurse=False)]
    for owner, name, buffer in buffers:
        setattr(owner, name, buffer.clone())
    try:
        yield
    finally:
        for owner, name, buffer in buffers:
            setattr(owner, name, buffer)
