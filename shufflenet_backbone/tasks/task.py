"""What the commands need to know of a task. Only a task knows the types of its models."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from mmengine import Config, ConfigDict
from mmengine.structures import BaseDataElement

from shufflenet_runtime.images.reading import read_image
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.results import Decoder, Result

from ..data.dataset import LabelledImages
from ..errors import FileError, InputError
from ..weights.files import State
from . import pixel_model, transforms  # noqa: F401  # which register what every task's configs name

SHOWN_PREDICTIONS = 8
StoredConfig = Mapping[str, Any]  # from a checkpoint, and so not trusted


def names(text: str) -> frozenset[str]:
    """The words of a list that is too long to quote one by one."""
    return frozenset(text.split())


class Task:
    """A subclass sets the attributes that have no value here, and overrides what differs from these defaults."""

    name: ClassVar[str]
    dataset: ClassVar[type[LabelledImages]]
    counted: ClassVar[str]  # what ``LabelledImages.counts`` counts
    score: ClassVar[str]  # the metric that picks the best checkpoint
    reporter: ClassVar[str]  # the registered name of its ``Reporter``
    has_results_format: ClassVar[bool] = False  # which its reporter writes for ``--results-json``
    first_config: ClassVar[str]  # the shipped one to start with, on data of one's own
    least_classes: ClassVar[int] = 2  # with fewer, a model that ignores the image scores full marks. 0: it has none

    # What a checkpoint's config may build. None may evaluate text, import by name, or open a file.
    safe_types: ClassVar[frozenset[str]] = names(
        """
        ShuffleNet StackPixels DefaultSampler LoadUprightImage Stretch SmoothStretch Squash CentreCrop LimitSize
        Tiles JitterColours LoadImageFromFile LoadAnnotations Resize Pad Constant Normal TruncNormal Xavier Kaiming
        BN BN2d SyncBN GN ReLU ReLU6 LeakyReLU PReLU ELU GELU HSwish SiLU Swish
        """
    )
    # Its own top-level settings, each with the types that read it if it needs one of them in the config.
    settings: ClassVar[Mapping[str, Sequence[str]]] = {}
    augmenting_steps: ClassVar[tuple[str, ...]] = ()  # each has a ``size`` and a chance to ``flip``
    stock_sections: ClassVar[Mapping[str, str]] = {}  # as ``sections``, for any other model

    def sections(self, model: ConfigDict) -> Mapping[str, str] | None:
        """The keys that are read in each untyped dict of one of our models, by its path. None for a stock model."""
        raise NotImplementedError

    def write_demo(self, root: Path) -> None:
        """Write a small data set of generated shapes."""
        raise NotImplementedError

    def is_benchmark(self, classes: Sequence[str]) -> bool:
        """Whether these are the classes of the public set whose published recipe and scoring must stay as they are."""
        return False

    def is_benchmark_split(self, data: LabelledImages) -> bool:
        """Whether these are that public set's own validation or test images, which papers score whole."""
        return self.is_benchmark(data.classes) and not data.unsplit and data.split != "train"

    def published_classes(self) -> Sequence[str]:
        """Those of a published file, which names none."""
        return ()

    def may_mirror(self, data: LabelledImages) -> bool:
        """Whether mirrored images are safe to train on. Mirroring turns left into right, and b into d."""
        return self.is_benchmark(data.classes)

    def smallest_batch(self, model: ConfigDict) -> int:
        """BatchNorm fails on a single 1x1 map."""
        return 1

    def pretrained_part(self, model: ConfigDict) -> ConfigDict:
        """The part that ``--pretrained`` loads."""
        return model.backbone

    def add_teacher(self, config: Config, teacher: str) -> None:
        """Carry out ``--teacher``."""
        raise InputError(f"--teacher is not for {self.name}")

    def write_label_ids(self, config: Config, classes: Sequence[str], folder: str) -> None:
        """Carry out ``--label-ids``."""
        raise InputError("--label-ids needs a segmentation model with Cityscapes' classes")

    def adopt(self, config: Config, any_dataset: bool) -> None:
        """Put our data set and metric in place of the stock ones in a user's config, where they serve.

        ``any_dataset`` is set when the user names a data root, and so does not mean the config's own data.
        """

    def fit(self, config: Config, data: LabelledImages, started_from: StoredConfig) -> None:
        """Adapt the model to the training data, given the config of any checkpoint that it goes on from."""

    def remarks_on(self, config: Config, data: LabelledImages) -> list[str]:
        """What ``inspect-data`` should say of the training data, besides its counts."""
        return []

    def fit_limits(self, config: Config, data: LabelledImages) -> None:
        """Let the model give all that this data asks of it."""

    def take_fitted(self, config: Config, stored: StoredConfig, overridden: Sequence[str]) -> None:
        """Copy what ``fit`` set in training to a config from a file, but for the ``overridden`` keys."""

    def follow_settings(self, config: Config, trained_as: StoredConfig | None) -> None:
        """Bring the model and pipelines in line with the top-level settings, given the config it was trained with."""

    def drop_training_parts(self, model: ConfigDict) -> None:
        """Remove what only training needs, and would be costly to build."""

    def migrate(self, model: dict[str, Any], state: State) -> None:
        """Make the model of an earlier release's run fit today's code, so that it resumes as it began."""

    def finish_decoder(self, decoder: Decoder, state: State, scores: Mapping[str, float]) -> Decoder:
        """With whatever it takes from a checkpoint's weights and validation figures."""
        return decoder

    def draw_predictions(self, model: Pipeline, files: Sequence[str]) -> list[np.ndarray]:
        """Pictures of the results for a few of these images, spread evenly over them."""
        shown = [files[at] for at in np.linspace(0, len(files) - 1, min(SHOWN_PREDICTIONS, len(files))).astype(int)]
        return [model(image).draw(image, model.classes) for image in self.readable(shown, model)]

    @staticmethod
    def readable(files: Sequence[str], model: Pipeline) -> Iterator[np.ndarray]:
        """The images that can still be read. Validation has named the others."""
        for file in files:
            with suppress(FileError):
                yield read_image(file, model.spec.levels)

    def truth(self, sample: BaseDataElement) -> Result:
        """The labels of a packed sample, in a form that can be drawn."""
        raise NotImplementedError

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        """What a model's ``test_step`` left in a sample, for ``stock_decoder``."""
        raise NotImplementedError

    def stock_decoder(self, config: Config) -> Decoder:
        """For a model that has done its own resizing and decoding."""
        raise NotImplementedError
