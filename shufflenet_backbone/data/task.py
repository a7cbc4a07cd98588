"""What the commands need to know of a task."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from mmengine import Config

from .dataset import LabelledImages
from .pixels import Result


class Task:
    dataset: ClassVar[type[LabelledImages]]
    counted: ClassVar[str]  # what ``LabelledImages.counts`` counts
    score: ClassVar[str]  # the metric that picks the best checkpoint
    least_classes: ClassVar[int] = 2  # with fewer, a model that ignores the image scores full marks
    settings: ClassVar[tuple[str, ...]] = ()  # the top-level ones that only this task reads

    def write_demo(self, root: Path) -> None:
        raise NotImplementedError

    def is_benchmark(self, classes: Sequence[str]) -> bool:
        """Whether these are the classes of the public set whose published recipe and scoring must stay as they are."""
        raise NotImplementedError

    def may_mirror(self, data: LabelledImages) -> bool:
        """Whether mirrored images are safe to train on. Mirroring turns left into right, and b into d."""
        return self.is_benchmark(data.classes)

    def adopt(self, config: Config, any_dataset: bool) -> None:
        """Put our data set and metric in place of the stock ones in a user's config, where they serve.

        ``any_dataset`` is set when the user names a data root, and so does not mean the config's own data.
        """

    def fit(self, config: Config, data: LabelledImages, anchors: Mapping[str, Any] | None) -> None:
        """Adapt the model to the training data. ``anchors`` are those of a checkpoint to go on from."""

    def fit_limits(self, config: Config, data: LabelledImages) -> None:
        """Let the model give all that this data asks of it."""

    def follow_settings(self, config: Config, trained_as: Mapping[str, Any] | None) -> None:
        """Bring the model and pipelines in line with the top-level settings, given the config it was trained with."""

    def truth(self, sample: Any) -> Result:
        """The labels of a packed sample, in a form that can be drawn."""
        raise NotImplementedError

    def prediction(self, sample: Any) -> Result:
        """What a stock model left in a sample."""
        raise NotImplementedError
