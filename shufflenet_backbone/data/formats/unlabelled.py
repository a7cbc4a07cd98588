"""Images with no label file. One may show nothing, and so teach background; or no one may have labelled it yet."""

import math
from pathlib import Path

import numpy as np

from ..problems import Problems
from .annotations import Annotations

MOST_BACKGROUNDS = 0.1  # of the images. YOLO's guides advise up to so many, and let them go without a file


def settle_unlabelled(found: Annotations, choice: str | None, problems: Problems) -> Annotations:
    """The annotations without the images that are only unlabelled. Where the data does not tell, that is an error.

    Args:
        choice: ``"skip"`` or ``"background"``: the user's own, or the one that the data implies.
    """
    unlabelled = set(found.unlabelled or ()).intersection(found.images)
    if not unlabelled:
        return found
    if choice is None and len(unlabelled) > math.ceil(MOST_BACKGROUNDS * len(found.images)):
        problems.error(
            Path(min(unlabelled)).parent,
            f"{len(unlabelled):,} of {len(found.images):,} images have no label file. If they are not labelled "
            "yet, add --cfg-options unlabelled=skip; if they show no object, unlabelled=background",
        )
        return found
    outcome = "it is left out" if choice == "skip" else "it teaches background"
    for image in sorted(unlabelled):
        problems.note(image, f"has no label file, so {outcome}")
    return found.of(set(found.images) - unlabelled) if choice == "skip" else found


def implied_choice(found: Annotations) -> str | None:
    """It is ``"skip"`` if images with no object have a file all the same: one without was then never looked at."""
    if found.unlabelled is None:
        return None
    without_file = set(found.unlabelled).intersection(found.images)
    empty = len(found.images) - len(np.unique(found.boxes["image"])) - len(without_file)
    return "skip" if empty > 1 else None  # one may be a slip
