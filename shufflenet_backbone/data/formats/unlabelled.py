"""An image with no label file may show nothing, and so teach background; or no one may have labelled it yet."""

import math
from pathlib import Path

import numpy as np

from ..problems import Problems
from .annotations import Annotations

MOST_BACKGROUNDS = 0.1  # of the images. YOLO's guides advise up to so many, and let them go without a file


def settle_unlabelled(annotations: Annotations, choice: str | None, problems: Problems) -> Annotations:
    """Return the annotations without the images that are only waiting for labels.

    Args:
        annotations: A split's annotations.
        choice: ``"skip"`` or ``"background"``, as the user chose or the data implies. With None, a few images
            without a file teach background, and many are an error.
        problems: Where to report that error, or what becomes of each image.
    """
    without_file = _images_without_file(annotations)
    if not without_file:
        return annotations
    image_count = len(annotations.images)
    if choice is None and len(without_file) > math.ceil(MOST_BACKGROUNDS * image_count):
        problems.error(
            Path(min(without_file)).parent,
            f"{len(without_file):,} of {image_count:,} images have no label file. If they are not labelled "
            "yet, add --cfg-options unlabelled=skip; if they show no object, unlabelled=background",
        )
        return annotations
    outcome = "it is left out" if choice == "skip" else "it teaches background"
    for image in sorted(without_file):
        problems.note(image, f"has no label file, so {outcome}")
    if choice == "skip":
        return annotations.of(set(annotations.images) - without_file)
    return annotations


def implied_choice(annotations: Annotations) -> str | None:
    """Return ``"skip"`` if the ``annotations`` give images with no object a file all the same, or else None.

    In such data, an image without a file was never looked at.
    """
    if annotations.unlabelled is None:
        return None
    with_objects = len(np.unique(annotations.boxes["image"]))
    with_empty_file = len(annotations.images) - with_objects - len(_images_without_file(annotations))
    return "skip" if with_empty_file > 1 else None  # one may be a slip


def _images_without_file(annotations: Annotations) -> set[str]:
    return set(annotations.unlabelled or ()).intersection(annotations.images)
