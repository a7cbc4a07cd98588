"""Image classification, on MMEngine alone. Importing it registers the model, data set, transforms and metric."""

from . import augment, dataset, metric, model, reporter
from .task import Classification

__all__ = ["Classification", "augment", "dataset", "metric", "model", "reporter"]
