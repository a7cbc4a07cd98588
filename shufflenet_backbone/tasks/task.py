"""What the commands need to know of a task. Only a task knows the types of its models.

A run's config goes through three steps. ``with_data`` gives the recipe: the config as the user asked for it, pointed
at their data. ``fit`` or ``inherit`` then decides what the recipe leaves open, and writes nothing. Last, ``apply``
writes the recipe and those decisions into a new config, which is the one that runs.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np
from mmengine import Config
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.tones import shared_levels
from shufflenet_runtime.results import Decoder

from ..configs.checking import Vocabulary
from ..configs.editing import drop_pretrained, load_upright, mark_overridden, set_class_count
from ..configs.parts import FIXED_SIZE_STEPS, LOADERS, datasets_in, steps_in, words
from ..configs.ranges import Range
from ..configs.schedule import set_epochs
from ..configs.settings import Role, Settings
from ..configs.stored import StoredConfig
from ..data.dataset import LabelledImages
from ..errors import InputError
from ..weights.files import Checkpoint
from . import pixel_model, transforms  # noqa: F401  # which register what every task's configs name
from .report import Reporter

FLIP_CHANCE = 0.5
Record = TypeVar("Record", bound=Settings)
Sections = Mapping[str, str]  # the keys that are read in each untyped dict, by the dict's dotted key


class Task(Generic[Record]):
    """A kind of problem, such as detection. A subclass sets the attributes that have no value here."""

    name: ClassVar[str]
    settings: type[Record]
    dataset: ClassVar[type[LabelledImages]]
    reporter: ClassVar[type[Reporter]]
    counted: ClassVar[str]  # the plural noun for its labels, such as "boxes"
    score: ClassVar[str]  # the figure that picks the best checkpoint
    first_config: ClassVar[str]  # the shipped config to start with, on data of one's own
    augmenting_steps: ClassVar[tuple[str, ...]]  # each has a ``size`` and a chance to ``flip``

    own_models: ClassVar[Mapping[str, Sections]]  # by type. Any other model is a stock one
    stock_sections: ClassVar[Sections] = {}
    nested_ranges: ClassVar[Mapping[str, Range]] = {}  # by the last part of a setting's key
    training_parts: ClassVar[tuple[str, ...]] = ()  # the keys of a model that only training needs
    pretrains_head: ClassVar[bool] = False  # whether ``--pretrained`` also loads our model's head, where it fits

    # What a checkpoint's config may build. None may evaluate text, import by name, or open a file.
    safe_types: ClassVar[frozenset[str]] = words(
        """
        ShuffleNet StackPixels DefaultSampler LoadUprightImage Stretch SmoothStretch Squash CentreCrop LimitSize
        Tiles JitterColours LoadImageFromFile LoadAnnotations Resize Pad Constant Normal TruncNormal Xavier Kaiming
        BN BN2d SyncBN GN ReLU ReLU6 LeakyReLU PReLU ELU GELU HSwish SiLU Swish
        """
    )
    untrusted_keys: ClassVar[tuple[str, ...]] = ("_scope_", "backend_args", "file_client_args")  # which are dropped
    text_keys: ClassVar[tuple[str, ...]] = ()  # the task's nested keys whose text a resumed run may take

    def is_own_model(self, model: Mapping[str, Any]) -> bool:
        """Return whether this is the config of one of our models, and not of a stock one."""
        return model.get("type") in self.own_models

    def vocabulary(self, model: Mapping[str, Any]) -> Vocabulary:
        """Return the keys that a config with this model may have."""
        sections = self.own_models.get(model.get("type", ""), self.stock_sections)
        return Vocabulary(self.settings, sections, self.nested_ranges, is_strict=self.is_own_model(model))

    def smallest_batch(self, model: Mapping[str, Any]) -> int:
        """Return the fewest images that the model can train on at once. BatchNorm fails on a single 1x1 map."""
        return 2

    def with_data(self, config: Config, data_root: str | None, any_dataset: bool = False) -> Config:
        """Return a copy of the config that reads its data with our data set and our image reader, where they serve.

        Args:
            data_root: The folder to read, in place of the config's own.
            any_dataset: Replace a stock data set of any type. That is always done when ``data_root`` is given.
        """
        recipe = copy.deepcopy(config)
        self._adopt_stock_data(recipe, any_dataset or data_root is not None)
        parts_with_steps = [recipe.get(part) for part in (*LOADERS, "custom_hooks")]
        for step in steps_in(parts_with_steps, "LoadImageFromFile"):
            has_options = any(value for key, value in step.items() if key not in ("type", "to_float32", "_scope_"))
            if not has_options:
                load_upright(step)
        for dataset in datasets_in(recipe).values():
            if dataset["type"] == self.dataset.__name__:
                dataset["data_root"] = str(Path(data_root or dataset["data_root"]).expanduser().absolute())
            elif data_root is not None:
                raise InputError(f"--data-root cannot stand in for {dataset['type']}; set its paths in the config")
        return recipe

    def _adopt_stock_data(self, recipe: Config, any_dataset: bool) -> None:
        """Put our data set and metric in place of the stock ones. A task with no stock configs has nothing to do."""

    def fit(self, settings: Record, recipe: Config, train: LabelledImages, started_from: StoredConfig) -> Record:
        """Decide what follows from the training data.

        Args:
            started_from: The config of the checkpoint that the run goes on from, which is empty if there is none.
        """
        value_ranges = train.images["range"]
        deep_ranges = value_ranges[~np.isnan(value_ranges[:, 0])]
        return replace(
            settings,
            classes=train.classes,
            class_count=len(train.classes),
            label_reading=train.class_settings(),
            pixel_levels=settings.pixel_levels or shared_levels(deep_ranges),
            # In a user's own data, left and right, or colour, may be what tells the classes apart.
            mirrors_by_default=train.has_benchmark_classes(),
            swaps_channels=train.has_benchmark_classes(),
        )

    def fit_to_split(self, settings: Record, recipe: Config, data: LabelledImages) -> Record:
        """Decide what any split that the model will see asks of it, in training or in testing."""
        return settings

    def inherit(self, settings: Record, recipe: Config, trained_as: StoredConfig) -> Record:
        """Take over the decisions of the run that made a checkpoint, where the recipe leaves them open."""
        fitted = self.settings.declarations(Role.FITTED)
        left_open = [name for name in fitted if getattr(settings, name) is None and name not in settings.overridden]
        inherited: dict[str, Any] = {name: trained_as.get(name) for name in left_open}
        return replace(settings, **inherited)

    def apply(self, recipe: Config, settings: Record) -> Config:
        """Return the config that runs: a copy of the recipe, with the settings and the decisions written into it."""
        config = copy.deepcopy(recipe)
        config.update(settings.top_level())
        self._write_data(config, settings)
        self._write_model(config, settings)
        self._write_training(config, settings)
        return config

    def _write_data(self, config: Config, settings: Record) -> None:
        datasets = datasets_in(config)
        for dataset in steps_in(datasets, self.dataset.__name__):
            dataset.update(settings.label_reading)
            dataset.update(settings.dataset_arguments())
        if settings.image_size:
            for step in steps_in(datasets, *FIXED_SIZE_STEPS, *self.augmenting_steps):
                step["size"] = tuple(Size.of_setting(settings.image_size))
        if settings.pixel_levels:
            for step in steps_in([datasets, config.get("custom_hooks")], "LoadUprightImage"):
                step["levels"] = tuple(settings.pixel_levels)
        for step in steps_in(datasets, *self.augmenting_steps):
            if settings.mirror is not None:
                step["flip"] = FLIP_CHANCE if settings.mirror else 0.0
            elif settings.mirrors_by_default is not None:
                step.setdefault("flip", FLIP_CHANCE if settings.mirrors_by_default else 0.0)
        for step in steps_in(datasets, "JitterColours"):
            if step.get("swap_channels", False) is None:
                step["swap_channels"] = settings.swaps_channels

    def _write_model(self, config: Config, settings: Record) -> None:
        if settings.class_count is not None:
            set_class_count(config.model, settings.class_count)
        if settings.loads_whole_checkpoint:
            drop_pretrained(config.model)
        if settings.bottlenecks:
            config.model.backbone.bottlenecks = settings.bottlenecks

    def _write_training(self, config: Config, settings: Record) -> None:
        if settings.epochs is not None:
            set_epochs(config, settings.epochs)
            mark_overridden(config, "train_cfg.max_epochs")  # or a run from this config would decide it again
        if settings.batch_size is not None:
            config.train_dataloader.batch_size = settings.batch_size
        if settings.rate_share != 1:
            config.optim_wrapper.optimizer.lr *= settings.rate_share
            mark_overridden(config, "optim_wrapper.optimizer.lr")
        if settings.lowers_backbone_rate and settings.fine_tuning:
            for name, section in ("backbone_lr_mult", config.optim_wrapper), ("frozen_stages", config.model.backbone):
                if name in settings.fine_tuning:
                    section.setdefault(name, settings.fine_tuning[name])

    def migrate(self, stored: dict[str, Any], checkpoint: Checkpoint) -> None:
        """Edit the stored config of an earlier release's run, so that today's code resumes it as it began."""

    def thresholds_from(self, figures: Mapping[str, float]) -> dict[str, object]:
        """Return the decoder's fields that a validation with these figures has chosen."""
        return {}

    def write_demo(self, root: Path) -> None:
        """Write a small data set of generated shapes."""
        raise NotImplementedError

    def stock_output(self, sample: BaseDataElement, classes: int) -> list[np.ndarray]:
        """Return what a stock model's ``test_step`` left in a sample, in the form that ``stock_decoder`` takes."""
        raise NotImplementedError

    def stock_decoder(self, config: Config) -> Decoder:
        """Return the decoder for a stock model, which has done its own resizing and decoding."""
        raise InputError(f"{self.name} needs one of our own models, and a test pipeline that resizes once")
