"""Object detection on MMDet. Importing it registers SSDLite, its data set, transform and metric."""

from . import anchors, augment, dataset, head, metric, model
from .task import Detection

__all__ = ["Detection", "anchors", "augment", "dataset", "head", "metric", "model"]
