"""Embedding, as the commands see it."""

import hashlib
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from mmengine import Config, ConfigDict
from mmengine.dist import is_main_process
from mmengine.structures import BaseDataElement
from PIL import Image

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.drawing import caption, fitted
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.results import Decoder, ImpostorTail, UnitVector, vector_of
from shufflenet_runtime.results import Embedding as Vector

from ..configs.parts import datasets_in, steps_in
from ..data.dataset import LabelledImages
from ..errors import FileError, InputError
from ..tasks.shapes import scenes
from ..tasks.task import SHOWN_PREDICTIONS, StoredConfig, Task, names
from ..tasks.transforms import JitterColours
from ..weights.files import State
from .augment import NudgeFlip
from .dataset import IdentityFolders
from .teachers import OnnxTeacher, open_teacher
from .verification import FEWEST_IDENTITIES, FEWEST_IMAGES

_TRIED_ON_TEACHER, _SEARCHED_FOR_NEIGHBOURS = 48, 200  # images


class Embedding(Task):
    """Verification accuracy, on identities that were not trained on."""

    name = "embedding"
    dataset = IdentityFolders
    counted = "identities"
    score = "pairs/accuracy"
    reporter = "PairReporter"
    first_config = "arcface_shufflenet_v2_custom"
    least_classes = 0
    augmenting_steps = ("NudgeFlip",)
    safe_types = Task.safe_types | names("ShuffleEmbedder IdentityFolders PairMetric PackLabel NudgeFlip")

    def sections(self, model: ConfigDict) -> Mapping[str, str] | None:
        parts = {
            "model.head": "hidden dimensions",
            "model.margin": "identities angle scale sampled",
            "model.distillation": "teacher weight scaling bgr",
        }
        return parts if model.get("type") == "ShuffleEmbedder" else None

    def smallest_batch(self, model: ConfigDict) -> int:
        return 2

    def add_teacher(self, config: Config, teacher: str) -> None:
        config.merge_from_dict({"model.distillation.teacher": str(Path(teacher).expanduser().absolute())})

    def drop_training_parts(self, model: ConfigDict) -> None:
        for part in ("margin", "distillation"):
            model.pop(part, None)

    def write_demo(self, root: Path) -> None:
        vary, random = NudgeFlip((64, 64), shift=0.06, turn=15, cover=0, flip=0), np.random.get_state()
        np.random.seed(0)
        for split, count in dict(train=200, val=40).items():
            for identity, scene in enumerate(scenes(split, count, side=64, grid=2)):
                (folder := root / split / f"{split}_{identity:03}").mkdir(parents=True)
                for view in range(6):
                    sample = JitterColours(contrast=(0.8, 1.2))(vary(dict(img=np.array(scene.image))))
                    Image.fromarray(sample["img"]).save(folder / f"{view}.jpg", quality=90)
        np.random.set_state(random)

    def fit(self, config: Config, data: LabelledImages, started_from: StoredConfig) -> None:
        assert isinstance(data, IdentityFolders)
        taught = config.model.get("distillation")
        if not (taught or data.is_labelled()):
            advice = "Give several a folder of two or more images each, or learn from a --teacher"
            raise FileError(data.root, f"has too few identities to train on. {advice}")
        if config.model.get("margin") is not None:
            config.model.margin = (
                dict(config.model.margin, identities=data.identity_count) if data.is_labelled() else None
            )
        if taught and "scaling" not in taught and isinstance(teacher := open_teacher(taught["teacher"]), OnnxTeacher):
            teacher.choose_scaling(*_two_views(data))
            taught["scaling"] = teacher.scaling
            if is_main_process():
                print(
                    f"The teacher is given RGB as {teacher.scaling}; model.distillation.scaling overrides that.",
                    file=sys.stderr,
                )

    def fit_limits(self, config: Config, data: LabelledImages) -> None:
        assert isinstance(data, IdentityFolders)
        if data.split != "train" and (len(data) < FEWEST_IMAGES or 0 < data.identity_count < FEWEST_IDENTITIES):
            needed = f"{FEWEST_IMAGES} validation images of {FEWEST_IDENTITIES} identities"
            data.problems.note(data.root, f"is too small for any gallery to use the model, which takes {needed}")
        if data.split == "train" or data.is_labelled():
            return
        if not config.model.get("distillation"):
            advice = "Validation needs two that are not trained on, with several images each"
            raise FileError(data.root, f"has too few identities to score. {advice}")
        config.default_hooks.checkpoint.update(save_best="pairs/teacher_cosine", rule="greater")

    def take_fitted(self, config: Config, stored: StoredConfig, overridden: Sequence[str]) -> None:
        if "image_size" not in overridden and (size := stored.get("model", {}).get("size")):
            config.image_size = size

    def follow_settings(self, config: Config, trained_as: StoredConfig | None) -> None:
        for step in steps_in(datasets_in(config).get("test_dataloader"), "Squash"):
            trained = (trained_as or {}).get("model", {}).get("size", step["size"])
            if tuple(trained) != tuple(step["size"]):
                raise InputError(f"an embedder takes only the size that it was trained at, {Size(*trained)}")
            config.model.size = tuple(step["size"])

    def finish_decoder(self, decoder: Decoder, state: State, scores: Mapping[str, float]) -> Decoder:
        network = (state[key].numpy().tobytes() for key in sorted(state) if key.startswith(("backbone.", "head.")))
        tail = [scores.get(f"pairs/{name}") for name in ImpostorTail._fields]
        return UnitVector(hashlib.sha256(b"".join(network)).hexdigest()[:32], [each for each in tail if each])

    def truth(self, sample: BaseDataElement) -> Vector:
        return Vector(np.zeros(0))

    def draw_predictions(self, model: Pipeline, files: Sequence[str]) -> list[np.ndarray]:
        """Some images, each beside the one that it is most like."""
        images = list(self.readable(files[:_SEARCHED_FOR_NEIGHBOURS], model))
        vectors = np.array([vector_of(model, image) for image in images])
        pictures, cosines = [], vectors @ vectors.T - 2 * np.eye(len(images))
        for row in range(0, len(images), len(images) // SHOWN_PREDICTIONS + 1):
            picture = Image.new("RGB", (400, 200), "white")
            for side, shown in enumerate((row, cosines[row].argmax())):
                picture.paste(fitted(images[shown], (200, 200)), (200 * side, 0))
            caption(picture, (200, 0), f"nearest: {cosines[row].max():.2f}", (40, 40, 40))
            pictures.append(np.array(picture))
        return pictures


def _two_views(data: LabelledImages) -> list[torch.Tensor]:
    """Two augmentations of the same images, as RGB batches. Every process of a run must get the same."""
    rows = np.linspace(0, len(data) - 1, min(len(data), _TRIED_ON_TEACHER)).astype(int).tolist()
    np.random.seed(0)
    return [torch.stack([data[row]["inputs"].flip(0) for row in rows]) for _ in range(2)]
