"""Telling identities apart, such as faces or products. Importing it registers the model, data set and metric."""

from . import augment, dataset, metric, model
from .task import EmbeddingTask

__all__ = ["EmbeddingTask", "augment", "dataset", "metric", "model"]
