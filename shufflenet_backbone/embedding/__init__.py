"""Telling identities apart, such as faces or products. Importing it registers the model, data set and metric."""

from . import augment, dataset, metric, model, reporter
from .task import Embedding

__all__ = ["Embedding", "augment", "dataset", "metric", "model", "reporter"]
