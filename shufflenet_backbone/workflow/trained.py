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

from ..backbone import ShuffleNet
from ..data.configs import datasets_in, dicts_in, set_class_count, steps_in
from ..data.task import Task
from ..data.tones import Levels
from ..data.transforms import sample_of
from ..deploy.quantising import Statistics
from ..errors import InputError
from ..weights import imagenet
from ..weights.catalogue import locate
from ..weights.files import Checkpoint, classes_of, read_checkpoint
from ..weights.pretrained import fitting_backbone, load_what_fits
from .configs import SIZED_STEPS, fit_to_checkpoint, follow_settings, is_shipped, read_config
from .settings import leaves, override
from .stored_configs import stored_anchors, stored_config
from .tasks import task_name, task_of

_FITTED = ("pixel_levels", "whole_image", "typical_size", "crowds_are_objects")


@dataclass
class Trained:
    path: Path
    checkpoint: Checkpoint
    config: Config
    task: Task
    classes: list[str]

    @classmethod
    def read(
        cls, checkpoint: str | Path, config: str | None = None, options: Mapping[str, Any] | None = None
    ) -> "Trained":
        path, options = locate(checkpoint), dict(options or {})
        content = read_checkpoint(path)
        classes, stored = classes_of(content), _stored(content)
        if config is None:
            settings = stored_config(content, path)
            override(settings, task_of(settings), options)
            if "classes" in options and options["classes"] != classes:
                raise InputError(f"{path}: its classes were fixed in training, so `classes` cannot be set")
        else:
            settings = read_config(config, options)
            fit_to_checkpoint(settings.model, content)
            _take_fitted_parts(settings, content, options)
            _check_activations(settings, stored, path)
        for key in stored.keys() & _FITTED - settings.keys():
            settings[key] = stored[key]
        settings.model.pop("distillation", None)  # only training needs the teacher
        follow_settings(settings, task := task_of(settings), trained_as=stored)
        if not classes and task_name(settings) == "classification":
            classes = list(imagenet.class_ids())  # a published file; loading checks that it has 1,000 outputs
        classes = classes or list(settings.get("classes") or ())
        if not classes:
            raise InputError(f"{path}: holds no class names; list them as `classes` in the config")
        set_class_count(settings.model, len(classes))
        return cls(path, content, settings, task, classes)

    @property
    def meta(self) -> dict[str, Any]:
        return self.checkpoint["meta"]

    @property
    def pipeline(self) -> list[dict[str, Any]]:
        return datasets_in(self.config)["test_dataloader"]["pipeline"]

    @property
    def levels(self) -> Levels | None:
        """The values of black and white in images of more than 8 bits, where training fixed them."""
        return next((step.get("levels") for step in steps_in(self.pipeline, "LoadUprightImage")), None)

    @property
    def statistics(self) -> Statistics | None:
        """Those of quantisation-aware training, which hold only at the size that it used."""
        now, then = (_sizes(config.get("test_dataloader")) for config in (self.config, _stored(self.checkpoint)))
        return Statistics.load(self.meta) if now == then else None

    @cached_property
    def preparation(self) -> Compose:
        """The test pipeline without its loading, for an image that is already in memory and has no labels."""
        *steps, pack = [step for step in self.pipeline if not step["type"].rpartition(".")[2].startswith("Load")]
        if pack["type"].endswith(("PackDetInputs", "PackSegInputs")):
            pack = dict(pack, meta_keys=("ori_shape", "img_shape", "scale_factor"))
        return Compose([*steps, pack])

    def batch_of(self, image: np.ndarray) -> dict[str, Any]:
        """A BGR image as the test loader would give it."""
        return pseudo_collate([self.preparation(sample_of(image))])

    def load_into(self, model: nn.Module) -> None:
        state = self.checkpoint["state_dict"]
        if isinstance(backbone := getattr(model, "backbone", None), ShuffleNet):
            state = state | fitting_backbone(backbone, self.checkpoint, self.path)
        if missing := load_what_fits(model, state):
            raise InputError(f"{self.path}: does not fit the config's model; it has nothing for {missing[0]}")


def _stored(checkpoint: Checkpoint) -> dict[str, Any]:
    return stored if isinstance(stored := checkpoint["meta"].get("config"), dict) else {}


def _sizes(loader: object) -> list[tuple[int, ...]]:
    return [tuple(step["size"]) for step in steps_in(loader, *SIZED_STEPS)]


def _take_fitted_parts(config: Config, checkpoint: Checkpoint, options: Mapping[str, Any]) -> None:
    """What training derived from the data and the flags is in the checkpoint, and not in the config file."""
    stored = _stored(checkpoint)
    if config.model.type == "SSDLite" and (anchors := stored_anchors(checkpoint)):
        config.model.bbox_head.anchor_generator = anchors
    if is_shipped(config) and "image_size" not in options and (sizes := _sizes(stored.get("test_dataloader"))):
        config.image_size = sizes[0]
    own = dict(leaves(config.model, "model"))
    for key, limit in leaves(stored.get("model", {}), "model"):
        if key.endswith(("max_per_img", "nms_pre")) and key in own.keys() - options.keys() and limit > own[key]:
            config.merge_from_dict({key: limit})
    for part in dicts_in(stored):
        if "mask_classes" in part:
            for dataset in steps_in(datasets_in(config), "MaskData"):
                for key in part.keys() & {"mask_classes", "white_is_a_class", "mask_colours"}:
                    dataset.setdefault(key, part[key])


def _check_activations(config: Config, stored: Mapping[str, Any], path: Path) -> None:
    """The tensors of a neck or a head would fit whatever its activation."""
    trained = dict(leaves(stored.get("model", {}), "model"))
    for key, value in leaves(config.model, "model"):
        if key.endswith("act_cfg.type") and trained.get(key, value) != value:
            raise InputError(f"{path}: was trained with {key}={trained[key]}, but the config has {value}")
