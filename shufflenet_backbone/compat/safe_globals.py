"""Lets ``torch.load(weights_only=True)`` read MMEngine's checkpoints, which hold its logs as objects."""

from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer


def _history_statistic(owner: object, name: str) -> Any:
    """Stands in for ``getattr``, which a pickled log calls and which could otherwise reach any code."""
    if owner is not HistoryBuffer or name not in ("min", "max", "mean", "current"):
        raise ValueError(f"a checkpoint may not look up the attribute {name!r}")
    return getattr(HistoryBuffer, name)


def install() -> None:
    if torch.__version__ < "2.6":  # MMEngine's loading works there
        return
    numbers = [type(np.dtype(code)) for code in "?bBhHiIlLqQefd"]
    array, scalar = np.zeros(1).__reduce__()[0], np.float64().__reduce__()[0]
    builders = [
        (builder, f"numpy.{core}.multiarray.{name}")
        for builder, name in ((array, "_reconstruct"), (scalar, "scalar"))
        for core in ("core", "_core")  # as NumPy 1 and 2 name them
    ]
    lookups = [(_history_statistic, f"{module}.getattr") for module in ("builtins", "__builtin__")]
    allowed: list[Any] = [HistoryBuffer, np.ndarray, np.dtype, *numbers, *builders, *lookups]
    torch.serialization.add_safe_globals(allowed)
