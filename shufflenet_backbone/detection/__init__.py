"""Object detection on MMDet. Importing it registers the detectors, their data set, transforms and metric."""

from . import (
    anchor_free_head,
    anchors,
    augment,
    averaging,
    dataset,
    distribution_head,
    ghost_neck,
    head,
    metric,
    model,
    neck,
    reporter,
)
from .task import Detection

__all__ = [
    "Detection",
    "anchor_free_head",
    "anchors",
    "augment",
    "averaging",
    "dataset",
    "distribution_head",
    "ghost_neck",
    "head",
    "metric",
    "model",
    "neck",
    "reporter",
]
