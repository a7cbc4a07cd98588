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
)
from .task import DetectionTask

__all__ = [
    "DetectionTask",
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
]
