"""A checkpoint with the config and class names that go with it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from torch import nn

from shufflenet_runtime.images.resizing import Resizing
from shufflenet_runtime.images.tones import Levels
from shufflenet_runtime.tiles.tiling import Tiling

from ..backbone import ShuffleNet
from ..backbone.network import HALVING
from ..configs.checking import override
from ..configs.parts import datasets_in, leaves, set_class_count, steps_in
from ..configs.reading import FIXED_SIZE_STEPS, fit_to_checkpoint, follow_settings, is_shipped, read_config
from ..configs.stored import config_in, stored_config
from ..errors import InputError
from ..graph.quantising import Statistics
from ..tasks.registry import task_of
from ..tasks.task import StoredConfig, Task
from ..tasks.transforms import ResizingStep, Tiles, sample_of
from ..weights.catalogue import locate
from ..weights.files import Checkpoint, classes_of, read_checkpoint
from ..weights.pretrained import fitting_backbone, load_what_fits

USUAL_THRESHOLD = 0.3
_FITTED = ("tile", "pixel_levels", "whole_image", "typical_size", "crowds_are_objects")


@dataclass
class Trained:
    """A checkpoint that has been read, with the config, task and class names that build and run its model."""

    path: Path
    checkpoint: Checkpoint
    config: Config
    task: Task
    classes: list[str]

    @classmethod
    def read(
        cls, checkpoint: str | Path, config: str | None = None, options: Mapping[str, object] | None = None
    ) -> "Trained":
        """Read a checkpoint with its own config, or with ``config``, and override settings by their dotted keys."""
        path, options = locate(checkpoint), dict(options or {})
        content = read_checkpoint(path)
        classes, stored = classes_of(content), config_in(content)
        if config is None:
            settings = stored_config(content, path)
            override(settings, task_of(settings), options)
            if "classes" in options and options["classes"] != classes:
                raise InputError(f"{path}: its classes were fixed in training, so `classes` cannot be set")
        else:
            settings = read_config(config, options)
            fit_to_checkpoint(settings.model, content)
            task_of(settings).take_fitted(settings, stored, list(options))
            if (
                is_shipped(settings)
                and "image_size" not in options
                and (sizes := _input_sizes(stored.get("test_dataloader")))
            ):
                settings.image_size = sizes[0]
            _check_wiring(settings, stored, path)
        for key in stored.keys() & _FITTED - settings.keys():
            settings[key] = stored[key]
        if config is None and "image_size" in options and not _input_sizes(settings.test_dataloader):
            raise InputError(f"{path}: its model takes images at their own size, so image_size cannot be set")
        (task := task_of(settings)).drop_training_parts(settings.model)
        follow_settings(settings, task, trained_as=stored)
        classes = classes or list(settings.get("classes") or task.published_classes())
        if task.least_classes and not classes:
            raise InputError(f"{path}: holds no class names; list them as `classes` in the config")
        set_class_count(settings.model, len(classes))
        return cls(path, content, settings, task, classes)

    @property
    def meta(self) -> dict[str, Any]:
        """What the checkpoint records besides its tensors."""
        return self.checkpoint["meta"]

    @property
    def pipeline(self) -> list[dict[str, Any]]:
        """The configs of the test loader's steps."""
        return datasets_in(self.config)["test_dataloader"]["pipeline"]

    @property
    def levels(self) -> Levels | None:
        """The values of black and white in images of more than 8 bits, where training fixed them."""
        return next((step.get("levels") for step in steps_in(self.pipeline, "LoadUprightImage")), None)

    @property
    def tiling(self) -> Tiling | None:
        """That of the test pipeline."""
        return next(
            (Tiles(step["window"], step["with_whole"]).tiling for step in steps_in(self.pipeline, "Tiles")), None
        )

    @property
    def score_threshold(self) -> float:
        """That which training chose on its validation data, or else the usual one."""
        chosen = (value for name, value in self.scores.items() if name.endswith("/score_threshold") and value <= 1)
        return next(chosen, USUAL_THRESHOLD)

    @property
    def scores(self) -> dict[str, float]:
        """The figures of the validation at which it was saved."""
        stored = self.meta["metrics"] if isinstance(self.meta.get("metrics"), dict) else {}
        return {str(name): value for name, value in stored.items() if isinstance(value, float) and value >= 0}

    @property
    def statistics(self) -> Statistics | None:
        """Those of quantisation-aware training, which hold only at the size that it used."""
        present, trained = (
            _input_sizes(config.get("test_dataloader")) for config in (self.config, config_in(self.checkpoint))
        )
        return Statistics.load(self.meta) if present == trained else None

    @cached_property
    def preparation(self) -> Compose:
        """The test pipeline without its loading, for an image that is already in memory and has no labels."""
        *steps, pack = [
            step for step in self.pipeline if not step["type"].rpartition(".")[2].startswith(("Load", "Tiles"))
        ]
        if pack["type"].endswith(("PackDetInputs", "PackSegInputs")):
            pack = dict(pack, meta_keys=("ori_shape", "img_shape", "scale_factor"))
        return Compose([*steps, pack])

    @property
    def resizing(self) -> Resizing | None:
        """All that the test pipeline does to an image, if the runtime can do that."""
        match self.preparation.transforms[:-1]:
            case []:
                return Resizing()
            case [ResizingStep() as step]:
                return step.resizing
        return None

    def batch_of(self, image: np.ndarray) -> dict[str, Any]:
        """A BGR image as the test loader would give it."""
        return pseudo_collate([self.preparation(sample_of(image))])

    def load_into(self, model: nn.Module) -> None:
        """Load the weights, or raise ``InputError`` if they leave any of the model's tensors unfilled."""
        state = self.checkpoint["state_dict"]
        if isinstance(backbone := getattr(model, "backbone", None), ShuffleNet):
            state = state | fitting_backbone(backbone, self.checkpoint, self.path)
        if missing := load_what_fits(model, state):
            raise InputError(f"{self.path}: does not fit the config's model; it has nothing for {missing[0]}")


def _input_sizes(loader: object) -> list[tuple[int, ...]]:
    return [tuple(step["size"]) for step in steps_in(loader, *FIXED_SIZE_STEPS)]


def _check_wiring(config: Config, stored: StoredConfig, path: Path) -> None:
    """Tensors would fit whatever the activations, strides and dilations."""
    for name, usual in dict(strides=HALVING, dilations=(1, 1, 1)).items():
        own, theirs = (steps_in(each.get("model"), "ShuffleNet") for each in (config, stored))
        if own and theirs and tuple(own[0].get(name, usual)) != (wanted := tuple(theirs[0].get(name, usual))):
            raise InputError(f"{path}: was trained with model.backbone.{name}={wanted}, which the config must have too")
    trained = dict(leaves(stored.get("model", {}), "model"))
    for key, value in leaves(config.model, "model"):
        if key.endswith("act_cfg.type") and trained.get(key, value) != value:
            raise InputError(f"{path}: was trained with {key}={trained[key]}, but the config has {value}")
