"""Semantic segmentation on MMSeg. Importing it registers the model, its head, data set, transforms and metric."""

from . import augment, dataset, head, loss, metric, model
from .task import SegmentationTask

__all__ = ["SegmentationTask", "augment", "dataset", "head", "loss", "metric", "model"]
