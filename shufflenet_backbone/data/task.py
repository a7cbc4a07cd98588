"""What the commands need to know of a task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

from mmengine import Config

from .dataset import LabelledImages
from .pixels import Result


class Task:
    dataset: ClassVar[type[LabelledImages]]
    counted: ClassVar[str]  # what ``LabelledImages.counts`` counts
    score: ClassVar[str]  # the metric that picks the best checkpoint

    def write_demo(self, root: Path) -> None:
        raise NotImplementedError

    def adopt(self, config: Config, any_dataset: bool) -> None:
        """Put our data set and metric in place of the stock ones in a user's config, where they serve.

        ``any_dataset`` is set when the user names a data root, and so does not mean the config's own data.
        """

    def fit(self, config: Config, data: LabelledImages, anchors: Mapping[str, Any] | None) -> None:
        """Adapt the model to the training data. ``anchors`` are those of a checkpoint to go on from."""

    def truth(self, sample: Any) -> Result:
        """The labels of a packed sample, in a form that can be drawn."""
        raise NotImplementedError

    def prediction(self, sample: Any) -> Result:
        """What a stock model left in a sample."""
        raise NotImplementedError
