"""This package runs a traced graph on a handful of fused kernels. docs/kernels.md explains the design and its terms."""

from .accelerated import Accelerated, accelerate

__all__ = ["Accelerated", "accelerate"]
