"""Embedding, as the commands see it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from mmengine import Config
from PIL import Image

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import ImpostorTail

from ..configs.parts import datasets_in, steps_in, words
from ..configs.settings import Settings
from ..configs.stored import StoredConfig
from ..data.dataset import LabelledImages
from ..errors import FileError, InputError
from ..tasks.shapes import scenes
from ..tasks.task import Task
from ..tasks.transforms import JitterColours
from .augment import NudgeFlip
from .dataset import IdentityFolders
from .reporter import PairReporter
from .teachers import OnnxTeacher, open_teacher
from .verification import FEWEST_IDENTITIES, FEWEST_IMAGES

_TRIED_ON_TEACHER = 48  # images


@dataclass(frozen=True)
class EmbeddingSettings(Settings):
    """What is decided for an embedder. Its config has no top-level settings besides every task's."""

    identities: int | None = None  # that the margin loss tells apart, which is 0 if the images have no labels
    teacher_scaling: str | None = None  # of the pixels that an ONNX teacher is given
    is_scored_by_teacher: bool = False  # since the validation images have no labels


class EmbeddingTask(Task[EmbeddingSettings]):
    """Telling identities apart, scored by the accuracy on pairs of identities that were not trained on."""

    name = "embedding"
    settings = EmbeddingSettings
    dataset = IdentityFolders
    reporter = PairReporter
    counted = "identities"
    score = "pairs/accuracy"
    first_config = "arcface_shufflenet_v2_custom"
    augmenting_steps = ("NudgeFlip",)
    own_models: ClassVar = {
        "ShuffleEmbedder": {
            "model.head": "hidden dimensions",
            "model.margin": "identities angle scale sampled",
            "model.distillation": "teacher weight scaling bgr",
        }
    }
    training_parts = ("margin", "distillation")
    text_keys = ("teacher", "scaling")
    safe_types = Task.safe_types | words("ShuffleEmbedder IdentityFolders PairMetric PackLabel NudgeFlip")

    def fit(
        self, settings: EmbeddingSettings, recipe: Config, train: LabelledImages, started_from: StoredConfig
    ) -> EmbeddingSettings:
        assert isinstance(train, IdentityFolders)
        distillation = recipe.model.get("distillation")
        if not (distillation or train.is_labelled()):
            advice = "Give several a folder of two or more images each, or learn from a --teacher"
            raise FileError(train.root, f"has too few identities to train on. {advice}")
        settings = super().fit(settings, recipe, train, started_from)
        settings = replace(settings, identities=train.identity_count if train.is_labelled() else 0)
        if not distillation or "scaling" in distillation:
            return settings

        teacher = open_teacher(distillation["teacher"])
        if not isinstance(teacher, OnnxTeacher):
            return settings
        augmenting = datasets_in(self.apply(recipe, settings))["train_dataloader"]["pipeline"]
        teacher.choose_scaling(*_two_views(train.with_pipeline(augmenting)))
        reason = f"The teacher is given RGB as {teacher.scaling}; model.distillation.scaling overrides that."
        return settings.because(reason, teacher_scaling=teacher.scaling)

    def fit_to_split(self, settings: EmbeddingSettings, recipe: Config, data: LabelledImages) -> EmbeddingSettings:
        assert isinstance(data, IdentityFolders)
        if data.split == "train":
            return settings
        if len(data) < FEWEST_IMAGES or 0 < data.identity_count < FEWEST_IDENTITIES:
            needed = f"{FEWEST_IMAGES} validation images of {FEWEST_IDENTITIES} identities"
            data.problems.note(data.root, f"is too small for any gallery to use the model, which takes {needed}")
        if data.is_labelled():
            return settings
        if not recipe.model.get("distillation"):
            advice = "Validation needs two that are not trained on, with several images each"
            raise FileError(data.root, f"has too few identities to score. {advice}")
        return replace(settings, is_scored_by_teacher=True)

    def inherit(self, settings: EmbeddingSettings, recipe: Config, trained_as: StoredConfig) -> EmbeddingSettings:
        settings = super().inherit(settings, recipe, trained_as)
        trained_size = trained_as.get("model", {}).get("size")
        if not trained_size:
            return settings
        if "image_size" in settings.overridden or any(key.endswith(".size") for key in settings.overridden):
            asked = settings.image_size or _squashed_size(recipe) or trained_size
            if Size.of_setting(asked) != Size(*trained_size):
                raise InputError(f"an embedder takes only the size that it was trained at, {Size(*trained_size)}")
        return replace(settings, image_size=trained_size)

    def _write_model(self, config: Config, settings: EmbeddingSettings) -> None:
        super()._write_model(config, settings)
        model = config.model
        size = _squashed_size(config)
        if size:
            model.size = size
        if settings.identities is not None and model.get("margin") is not None:
            model.margin = dict(model.margin, identities=settings.identities) if settings.identities else None
        if settings.teacher_scaling:
            model.distillation.scaling = settings.teacher_scaling

    def _write_training(self, config: Config, settings: EmbeddingSettings) -> None:
        super()._write_training(config, settings)
        if settings.is_scored_by_teacher:
            config.default_hooks.checkpoint.update(save_best="pairs/teacher_cosine", rule="greater")

    def thresholds_from(self, figures: Mapping[str, float]) -> dict[str, object]:
        tail = [figures.get(f"pairs/{name}") for name in ImpostorTail._fields]
        return dict(impostor_tail=[threshold for threshold in tail if threshold])

    def write_demo(self, root: Path) -> None:
        nudge = NudgeFlip((64, 64), shift=0.06, turn=15, cover=0, flip=0)
        jitter = JitterColours(contrast=(0.8, 1.2))
        random_state = np.random.get_state()
        np.random.seed(0)
        for split, count in dict(train=200, val=40).items():
            for identity, scene in enumerate(scenes(split, count, side=64, grid=2)):
                folder = root / split / f"{split}_{identity:03}"
                folder.mkdir(parents=True)
                for view in range(6):
                    sample = jitter(nudge(dict(img=np.array(scene.image))))
                    Image.fromarray(sample["img"]).save(folder / f"{view}.jpg", quality=90)
        np.random.set_state(random_state)


def _squashed_size(config: Config) -> tuple[int, ...] | None:
    """Return the size that the test pipeline gives every image."""
    steps = steps_in(datasets_in(config).get("test_dataloader"), "Squash")
    return tuple(steps[-1]["size"]) if steps else None


def _two_views(data: LabelledImages) -> list[torch.Tensor]:
    """Return two augmentations of the same images, as RGB batches. Every process of a run gets the same."""
    count = min(len(data), _TRIED_ON_TEACHER)
    rows = np.linspace(0, len(data) - 1, count).astype(int).tolist()
    np.random.seed(0)
    return [torch.stack([data[row]["inputs"].flip(0) for row in rows]) for _ in range(2)]
