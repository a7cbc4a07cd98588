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
from ..data.configs import datasets_in, dicts_in, set_class_count
from ..data.task import Task
from ..data.transforms import sample_of
from ..deploy.quantising import Statistics
from ..errors import InputError
from ..weights import imagenet
from ..weights.catalogue import locate
from ..weights.files import Checkpoint, State, classes_of, read_checkpoint
from ..weights.pretrained import check_backbone, load_what_fits
from ..weights.published import convert
from .configs import apply_image_size, fit_to_checkpoint, read_config, stored_anchors, stored_config
from .tasks import task_name, task_of


@dataclass
class Trained:
    path: Path
    config: Config
    task: Task
    classes: list[str]
    state: State
    training_data: Mapping[str, Any]  # the options of the data set that it was trained on, if they are known
    statistics: Statistics | None  # those of quantisation-aware training

    @classmethod
    def read(
        cls, checkpoint: str | Path, config: str | None = None, options: Mapping[str, Any] | None = None
    ) -> "Trained":
        path = locate(checkpoint)
        content = read_checkpoint(path)
        classes, stored = classes_of(content), content["meta"].get("config")
        if config is None:
            settings = stored_config(content, path)
        else:
            settings = read_config(config)
            fit_to_checkpoint(settings.model, content)
            _take_fitted_parts(settings, content)
        settings.merge_from_dict(dict(options or {}))
        settings.model.pop("distillation", None)  # only training needs the teacher
        apply_image_size(settings)
        if not classes and task_name(settings) == "classification":
            classes = list(imagenet.class_ids())  # a published file; loading checks that it has 1,000 outputs
        classes = classes or list(settings.get("classes") or ())
        if not classes:
            raise InputError(f"{path}: holds no class names; list them as `classes` in the config")
        set_class_count(settings.model, len(classes))
        training_data: Mapping[str, Any] = next((part for part in dicts_in(stored) if part.get("split") == "train"), {})
        return cls(
            path,
            settings,
            task_of(settings),
            classes,
            content["state_dict"],
            training_data,
            Statistics.load(content["meta"]),
        )

    @property
    def data_root(self) -> str | None:
        return self.training_data.get("data_root")

    @cached_property
    def preparation(self) -> Compose:
        """The test pipeline without its loading, for an image that is already in memory and has no labels."""
        pipeline = datasets_in(self.config)["test_dataloader"]["pipeline"]
        *steps, pack = [step for step in pipeline if not step["type"].rpartition(".")[2].startswith("Load")]
        if pack["type"].endswith(("PackDetInputs", "PackSegInputs")):
            pack = dict(pack, meta_keys=("ori_shape", "img_shape", "scale_factor"))
        return Compose([*steps, pack])

    def batch_of(self, image: np.ndarray) -> dict[str, Any]:
        """A BGR image as the test loader would give it."""
        return pseudo_collate([self.preparation(sample_of(image))])

    def load_into(self, model: nn.Module) -> None:
        state = self.state
        if isinstance(backbone := getattr(model, "backbone", None), ShuffleNet):
            state = state | convert(state)
            check_backbone(backbone, state, self.path)
        if missing := load_what_fits(model, state):
            raise InputError(f"{self.path}: does not fit the config's model; it has nothing for {missing[0]}")


def _take_fitted_parts(config: Config, checkpoint: Checkpoint) -> None:
    """What training derived from the data is in the checkpoint, and not in the config file."""
    if config.model.type == "SSDLite" and (anchors := stored_anchors(checkpoint)):
        config.model.bbox_head.anchor_generator = anchors
    for part in dicts_in(checkpoint["meta"].get("config")):
        if "mask_classes" in part:
            for dataset in datasets_in(config).values():
                if dataset.get("type") == "MaskData":
                    for key in ("mask_classes", "white_is_a_class"):
                        dataset.setdefault(key, part.get(key))
