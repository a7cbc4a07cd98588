"""How far a score could be from the one that many more images of the same kind would give."""

import math
from collections.abc import Mapping

import numpy as np

MOST_BLOCKS = 20
_ERROR_SUFFIXES = ("_stderr", "_error")  # an embedder's accuracy has the second, as LFW reports it


def blocks_of(image_count: int) -> np.ndarray:
    """Divide some images into blocks of about equal length, and return the number of each image's block.

    Neighbours share a block, since the frames of one clip are not independent trials.

    Args:
        image_count: The number of images.
    """
    block_count = min(image_count, MOST_BLOCKS)
    return np.arange(image_count) * block_count // image_count


def jackknife(scores: np.ndarray) -> float:
    """Return the standard error of a score, or NaN if there are fewer than two blocks to tell it from.

    Args:
        scores: The score without each block of images in turn. Any that is NaN is left out.
    """
    scores = scores[~np.isnan(scores)]
    if len(scores) < 2:
        return math.nan
    return math.sqrt((len(scores) - 1) * scores.var())


def standard_error_of(name: str, figures: Mapping[str, float]) -> float | None:
    """Return the standard error of one of a validation's figures, or None if the validation gave none.

    Args:
        name: The name of the figure.
        figures: All of the validation's figures, by name.
    """
    for suffix in _ERROR_SUFFIXES:
        error = figures.get(name + suffix)
        if error is not None and error >= 0:  # a metric gives -1 for what it could not measure
            return error
    return None


def with_uncertainty(score: float, standard_error: float | None) -> str:
    """Format a score with two standard errors either way, as in ``0.335 +/- 0.020``.

    Args:
        score: The score.
        standard_error: Its standard error. If this is None, the score is given alone.
    """
    if standard_error is None:
        return f"{score:.3f}"
    return f"{score:.3f} +/- {2 * standard_error:.3f}"
