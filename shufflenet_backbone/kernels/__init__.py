"""The traced graph, run by a handful of fused kernels. docs/kernels.md explains the design."""

from .accelerated import Accelerated, accelerate

__all__ = ["Accelerated", "accelerate"]
