"""Setting what follows from the training data, and from the weights that a run starts with."""

import numpy as np
from mmengine import Config
from mmengine.dataset import Compose

from shufflenet_runtime.images.tones import shared_levels

from ..configs.parts import datasets_in, set_class_count, steps_in
from ..configs.reading import follow_settings
from ..tasks.task import StoredConfig, Task
from .splits import Splits


def go_gently(config: Config) -> None:
    """Apply ``fine_tuning``, for a backbone that starts trained. The full rate would wipe out what it knows."""
    wanted = config.get("fine_tuning") or {}
    for name, section in dict(backbone_lr_mult=config.optim_wrapper, frozen_stages=config.model.backbone).items():
        if name in wanted:
            section.setdefault(name, wanted[name])


def keep_known_classes(config: Config) -> None:
    """Apply ``fine_tuning``'s rate for weights that know every class already, unless the user has chosen the rate."""
    share = config.fine_tuning.get("known_classes_lr_mult", 1)
    if "optim_wrapper.optimizer.lr" not in config.get("overridden", ()):
        config.optim_wrapper.optimizer.lr *= share


def fit_to_data(config: Config, task: Task, splits: Splits, started_from: StoredConfig | None = None) -> None:
    """Fit the model and the pipelines, and give the data sets those pipelines."""
    train, datasets = splits.train, datasets_in(config)
    config.classes = train.classes
    for dataset in steps_in(datasets, task.dataset.__name__):
        dataset.update(train.class_settings())
    set_class_count(config.model, len(train.classes))

    if undecided := [step for step in steps_in(datasets, *task.augmenting_steps) if "flip" not in step]:
        chance = 0.5 * task.may_mirror(train)
        for step in undecided:
            step["flip"] = chance
    for step in steps_in(datasets, "JitterColours"):
        if step.get("swap_channels", False) is None:  # colour may be what tells a user's classes apart
            step["swap_channels"] = task.is_benchmark(train.classes)
    ranges = train.images["range"]
    if not config.get("pixel_levels") and (levels := shared_levels(ranges[~np.isnan(ranges[:, 0])])):
        config.pixel_levels = levels
    task.fit(config, train, started_from or {})
    follow_settings(config, task)
    for loader, data in splits.by_loader().items():
        task.fit_limits(config, data)
        data.pipeline = Compose(datasets[loader]["pipeline"])
