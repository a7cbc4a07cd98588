"""What a model got wrong on some data, in the same terms for every task."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.drawing import fitted
from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.results import Result

from ..data.dataset import LabelledImages
from ..errors import FileError

SHOWN_PREDICTIONS = 8
WORST_SHOWN = 12
CURVE_POINTS = 51
LARGEST_PICTURE = Size(640, 640)  # of an example
NOTHING = -1  # in place of a label: no object was there, or none was found

Outcome = TypeVar("Outcome")


class Example(NamedTuple):
    """An image on which the model did badly."""

    path: str
    caption: str
    truth: Result
    found: Result
    other: str | None = None  # the image that ``found`` is for, where that is a second one


def draw_small(result: Result, image: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Draw a result on a copy of its image that fits the page. Resizing comes first, so that captions stay sharp."""
    return result.draw(fitted(image, LARGEST_PICTURE), classes)


@dataclass
class Report:
    """A model's mistakes on one split. ``confusion`` counts ``unit``s by their true and their predicted label."""

    unit: str
    method: str  # in a sentence
    confusion: Counter[tuple[int, int]]
    worst: list[Example]
    errors: dict[str, int]  # by kind
    curves: dict[int, list[float]] = field(default_factory=dict)  # by label: precision at even steps of recall
    classes: Sequence[str] = ()  # what the labels stand for, if not for the model's classes
    legend: str = "The truth is on the left, and the prediction is on the right."
    draw: Callable[[Any, np.ndarray, Sequence[str]], np.ndarray] = draw_small  # a result with positions needs its own


class Reporter(BaseMetric, Generic[Outcome]):
    """A metric that gives no figures, and leaves a ``report`` on the main process.

    Args:
        data: What is being scored.
        score_threshold: The model's own.
        results_file: Where to write the results in the format of the task's public benchmark.
    """

    default_prefix = "report"
    writes_results: ClassVar[bool] = False  # whether it has a format for ``results_file``

    def __init__(self, data: LabelledImages, score_threshold: float, results_file: Path | None = None) -> None:
        super().__init__()
        self.data = data
        self.score_threshold = score_threshold
        self.results_file = results_file
        self.report: Report | None = None

    def process(self, data_batch: object, data_samples: Sequence[dict[str, Any]]) -> None:
        # MMEngine would turn every named tuple that it can see into a plain one.
        self.results += [SimpleNamespace(outcome=self.outcome_of(sample)) for sample in data_samples]

    def compute_metrics(self, results: list[SimpleNamespace]) -> dict[str, float]:
        self.report = self.summarise([result.outcome for result in results])
        return {}

    def outcome_of(self, sample: dict[str, Any]) -> Outcome:
        """Return what the report needs to keep of one image."""
        raise NotImplementedError

    def summarise(self, outcomes: Sequence[Outcome]) -> Report:
        """Make the report from the outcomes of all the images."""
        raise NotImplementedError

    @staticmethod
    def truth_of(sample: BaseDataElement) -> Result:
        """Return the labels of a packed training sample, in a form that can be drawn."""
        raise NotImplementedError

    @staticmethod
    def draw_predictions(model: Pipeline, files: Sequence[str]) -> list[np.ndarray]:
        """Draw the model's results for a few of these images, spread evenly over them."""
        rows = np.linspace(0, len(files) - 1, min(SHOWN_PREDICTIONS, len(files))).astype(int)
        images = readable_images([files[row] for row in rows], model)
        return [model(image).draw(image, model.classes) for image in images]


def readable_images(files: Sequence[str], model: Pipeline) -> Iterator[np.ndarray]:
    """Yield the images that can still be read. Validation has named the others."""
    for file in files:
        with suppress(FileError):
            yield read_image(file, model.spec.levels)


def precision_curve(scores: np.ndarray, right: np.ndarray, total: int) -> list[float]:
    """Return the best precision that any threshold gives at each of ``CURVE_POINTS`` recalls, from 0 to 1.

    Args:
        scores: The score of each prediction of a class.
        right: Whether each of them is right.
        total: How many true objects or images the class has.
    """
    hits = np.cumsum(right[np.argsort(-scores, kind="stable")])
    precisions = hits / np.arange(1, len(hits) + 1)
    best_from = np.maximum.accumulate(precisions[::-1])[::-1]
    places = np.searchsorted(hits / total, np.linspace(0, 1, CURVE_POINTS) - 1e-9)
    return np.append(best_from, 0)[places].round(4).tolist()
