"""How far a score could be from the one that many more images of the same kind would give."""

import math
from collections.abc import Mapping

import numpy as np

MOST_BLOCKS = 20
_SUFFIXES = ("_stderr", "_error")  # an embedder's is the second, as LFW reports it


def blocks_of(image_count: int) -> np.ndarray:
    """A block's number for each image. Neighbours share a block, since those of one clip are no independent trials."""
    return np.arange(image_count) * min(image_count, MOST_BLOCKS) // image_count


def jackknife(scores: np.ndarray) -> float:
    """The standard error of a score, given that score without each block in turn. NaN if there is only one."""
    scores = scores[~np.isnan(scores)]
    return math.sqrt((len(scores) - 1) * scores.var()) if len(scores) > 1 else math.nan


def standard_error_of(name: str, figures: Mapping[str, float]) -> float | None:
    """That of one of a validation's figures, if it gave any."""
    return next((figures[name + suffix] for suffix in _SUFFIXES if figures.get(name + suffix, -1) >= 0), None)


def with_uncertainty(score: float, standard_error: float | None) -> str:
    """The score, and two standard errors either way."""
    return f"{score:.3f}" if standard_error is None else f"{score:.3f} +/- {2 * standard_error:.3f}"
