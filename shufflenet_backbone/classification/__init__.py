"""Image classification, on MMEngine alone. Importing it registers the model, data set, transforms and metric."""

from . import augment, dataset, metric, model
from .task import ClassificationTask

__all__ = ["ClassificationTask", "augment", "dataset", "metric", "model"]
