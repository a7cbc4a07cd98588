"""What a model got wrong on some data, in the same terms for every task."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from mmengine.evaluator import BaseMetric

from shufflenet_runtime.results import Result

from ..data.dataset import LabelledImages

WORST_SHOWN = 12
CURVE_POINTS = 51
NOTHING = -1  # in place of a label: no object was there, or none was found

Outcome = TypeVar("Outcome")


class Example(NamedTuple):
    """An image on which the model did badly."""

    path: str
    caption: str
    truth: Result
    found: Result
    other: str | None = None  # the image that ``found`` is for, where that is a second one


@dataclass
class Report:
    """``confusion`` counts ``unit``s by their true and their predicted label."""

    unit: str
    method: str  # in a sentence
    confusion: Counter[tuple[int, int]]
    worst: list[Example]
    errors: dict[str, int]  # by kind
    curves: dict[int, list[float]] = field(default_factory=dict)  # by label: precision at even steps of recall
    classes: Sequence[str] = ()  # what the labels stand for, if not for the model's classes
    legend: str = "The truth is on the left, and the prediction is on the right."


class Reporter(BaseMetric, Generic[Outcome]):
    """A metric that gives no figures, and leaves a ``report`` on the main process.

    Args:
        data: What is being scored.
        score_threshold: The model's own.
        results_file: Where to write the results in the format of the task's public benchmark.
    """

    default_prefix = "report"

    def __init__(self, data: LabelledImages, score_threshold: float, results_file: Path | None = None) -> None:
        super().__init__()
        self.data, self.score_threshold, self.results_file = data, score_threshold, results_file
        self.report: Report | None = None

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        # MMEngine would turn every named tuple that it can see into a plain one.
        self.results += [SimpleNamespace(outcome=self.outcome_of(sample)) for sample in data_samples]

    def compute_metrics(self, results: list[SimpleNamespace]) -> dict[str, float]:
        self.report = self.summarise([each.outcome for each in results])
        return {}

    def outcome_of(self, sample: dict[str, Any]) -> Outcome:
        """What to keep of one image."""
        raise NotImplementedError

    def summarise(self, outcomes: Sequence[Outcome]) -> Report:
        """Of all the images."""
        raise NotImplementedError


def precision_curve(scores: np.ndarray, right: np.ndarray, total: int) -> list[float]:
    """The best precision that any threshold gives with at least each of ``CURVE_POINTS`` recalls, from 0 to 1."""
    hits = np.cumsum(right[np.argsort(-scores, kind="stable")])
    best_from = np.maximum.accumulate((hits / np.arange(1, len(hits) + 1))[::-1])[::-1]
    places = np.searchsorted(hits / total, np.linspace(0, 1, CURVE_POINTS) - 1e-9)
    return np.append(best_from, 0)[places].round(4).tolist()
