"""Semantic segmentation on MMSeg. Importing it registers the model, its head, data set, transforms and metric."""

from . import augment, dataset, head, loss, metric, model, reporter
from .task import Segmentation

__all__ = ["Segmentation", "augment", "dataset", "head", "loss", "metric", "model", "reporter"]
