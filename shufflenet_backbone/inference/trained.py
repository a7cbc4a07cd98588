"""A checkpoint with the config and the class names that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine import Config
from torch import nn

from shufflenet_runtime.spec import ModelSpec

from ..backbone import ShuffleNet
from ..backbone.network import HALVING
from ..configs.files import is_shipped
from ..configs.parts import fixed_sizes_in, keys_set_by, leaves, steps_in
from ..configs.settings import Settings
from ..configs.stored import StoredConfig, config_in
from ..errors import InputError
from ..graph.quantising import Statistics
from ..tasks.reading import read_config, read_stored_config
from ..tasks.registry import task_of
from ..tasks.task import Task
from ..weights.catalogue import locate
from ..weights.files import Checkpoint, classes_of, read_checkpoint
from ..weights.pretrained import fitting_backbone, load_what_fits
from ..weights.variants import pruned_bottlenecks
from .preparation import Preparation
from .specs import USUAL_THRESHOLD, figures_in, spec_of, thresholds_in


@dataclass
class Trained:
    """A checkpoint that has been read, with the task, settings and config that build and run its model."""

    path: Path
    checkpoint: Checkpoint
    task: Task
    settings: Settings
    config: Config

    @classmethod
    def read(
        cls, source: str | Path, config: str | None = None, overrides: Mapping[str, object] | None = None
    ) -> "Trained":
        """Read a checkpoint from a file, a URL or a catalogue name.

        Args:
            config: A config file or a shipped config's name, in place of the checkpoint's own.
            overrides: Settings of that config, by their dotted keys.
        """
        path = locate(source)
        checkpoint = read_checkpoint(path)
        if config is None:
            recipe, settings = _own_recipe(checkpoint, path, overrides or {})
        else:
            recipe, settings = _recipe_from_file(checkpoint, path, config, overrides or {})
        task = task_of(recipe)
        for part in task.training_parts:  # which would be costly to build
            recipe.model.pop(part, None)

        settings = replace(settings, classes=classes_of(checkpoint) or settings.classes)
        settings = task.inherit(settings, recipe, config_in(checkpoint["meta"]))
        if task.dataset.HAS_CLASSES and not settings.classes:
            raise InputError(f"{path}: holds no class names; list them as `classes` in the config")
        settings = replace(settings, class_count=len(settings.classes or ()))
        return cls(path, checkpoint, task, settings, task.apply(recipe, settings))

    @property
    def meta(self) -> dict[str, Any]:
        """What the checkpoint records besides its tensors."""
        return self.checkpoint["meta"]

    @property
    def classes(self) -> list[str]:
        """The names of the model's classes, in the order of their labels."""
        return list(self.settings.classes or ())

    @property
    def scores(self) -> dict[str, float]:
        """The figures of the validation at which the checkpoint was saved."""
        return figures_in(self.meta)

    @property
    def score_threshold(self) -> float:
        """The least score of a result that is kept: the one that validation chose, or else the usual one."""
        return thresholds_in(self.meta, self.task).get("score_threshold", USUAL_THRESHOLD)

    @property
    def statistics(self) -> Statistics | None:
        """The ranges from quantisation-aware training, which hold only at the input size that it used."""
        sizes = fixed_sizes_in(self.config.get("test_dataloader"))
        trained_sizes = fixed_sizes_in(config_in(self.meta).get("test_dataloader"))
        return Statistics.load(self.meta) if sizes == trained_sizes else None

    @cached_property
    def preparation(self) -> Preparation:
        """What the test pipeline does to an image."""
        return Preparation(self.config)

    def spec_of(self, model: nn.Module) -> ModelSpec:
        """Describe the model that was built from this config, with the checkpoint's thresholds."""
        state = self.checkpoint["state_dict"]
        thresholds = thresholds_in(self.meta, self.task)
        return spec_of(self.task, self.config, self.preparation, model, state, self.classes, thresholds)

    def load_into(self, model: nn.Module) -> None:
        """Load the weights, or raise ``InputError`` if they leave any of the model's tensors unfilled."""
        state = self.checkpoint["state_dict"]
        backbone = getattr(model, "backbone", None)
        if isinstance(backbone, ShuffleNet):
            state = state | fitting_backbone(backbone, self.checkpoint, self.path)
        missing = load_what_fits(model, state)
        if missing:
            raise InputError(f"{self.path}: does not fit the config's model; it has nothing for {missing[0]}")


def _own_recipe(checkpoint: Checkpoint, path: Path, overrides: Mapping[str, object]) -> tuple[Config, Settings]:
    """Return the config that is stored in the checkpoint, and its settings."""
    recipe = read_stored_config(checkpoint["meta"], path, overrides)
    if "classes" in overrides and overrides["classes"] != classes_of(checkpoint):
        raise InputError(f"{path}: its classes were fixed in training, so `classes` cannot be set")
    if "image_size" in overrides and not fixed_sizes_in(recipe.test_dataloader):
        raise InputError(f"{path}: its model takes images at their own size, so image_size cannot be set")
    return recipe, task_of(recipe).settings.read(recipe)


def _recipe_from_file(
    checkpoint: Checkpoint, path: Path, name: str, overrides: Mapping[str, object]
) -> tuple[Config, Settings]:
    """Return a config that the user has named for the checkpoint, and its settings."""
    recipe = read_config(name, overrides)
    trained_as = config_in(checkpoint["meta"])
    _check_wiring(recipe, trained_as, path)
    settings = replace(
        task_of(recipe).settings.read(recipe),
        overridden=keys_set_by(overrides),  # and not those of the run that wrote the file
        loads_whole_checkpoint=True,
        bottlenecks=pruned_bottlenecks(checkpoint["state_dict"]),
    )
    trained_sizes = fixed_sizes_in(trained_as.get("test_dataloader"))
    if trained_sizes and is_shipped(recipe) and "image_size" not in overrides:
        settings = replace(settings, image_size=trained_sizes[0])
    return recipe, settings


def _check_wiring(recipe: Config, trained_as: StoredConfig, path: Path) -> None:
    """Raise if the config has other activations, strides or dilations. The tensors would fit all the same."""
    backbones = steps_in(recipe.model, "ShuffleNet")
    trained_backbones = steps_in(trained_as.get("model"), "ShuffleNet")
    if backbones and trained_backbones:
        for name, usual in dict(strides=HALVING, dilations=(1, 1, 1)).items():
            wanted = tuple(trained_backbones[0].get(name, usual))
            if tuple(backbones[0].get(name, usual)) != wanted:
                cause = f"was trained with model.backbone.{name}={wanted}, which the config must have too"
                raise InputError(f"{path}: {cause}")
    trained = dict(leaves(trained_as.get("model", {}), "model"))
    for key, value in leaves(recipe.model, "model"):
        if key.endswith("act_cfg.type") and trained.get(key, value) != value:
            raise InputError(f"{path}: was trained with {key}={trained[key]}, but the config has {value}")
