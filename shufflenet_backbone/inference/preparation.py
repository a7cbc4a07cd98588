"""What a config's test pipeline does to an image before the model sees it."""

from functools import cached_property
from typing import Any

import numpy as np
from mmengine import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope

from shufflenet_runtime.images.resizing import Resizing
from shufflenet_runtime.images.tones import Levels
from shufflenet_runtime.tiles.tiling import Tiling

from ..configs.parts import datasets_in, steps_in
from ..tasks.transforms import ResizingStep, Tiles, sample_of


class Preparation:
    """The test pipeline of a config, for an image that is already in memory and has no labels."""

    def __init__(self, config: Config) -> None:
        self.steps: list[dict[str, Any]] = datasets_in(config)["test_dataloader"]["pipeline"]
        self._scope = config.get("default_scope") or "mmengine"

    @property
    def levels(self) -> Levels | None:
        """The values of black and white in images of more than 8 bits, where training fixed them."""
        loading = steps_in(self.steps, "LoadUprightImage")
        return loading[0].get("levels") if loading else None

    @property
    def tiling(self) -> Tiling | None:
        """How it takes an image in windows, if it does."""
        steps = steps_in(self.steps, "Tiles")
        return Tiles(steps[0]["window"], steps[0]["with_whole"]).tiling if steps else None

    @property
    def resizing(self) -> Resizing | None:
        """All that it does to an image, or None if that is more than the runtime can do."""
        match self._in_memory.transforms[:-1]:
            case []:
                return Resizing()
            case [ResizingStep() as step]:
                return step.resizing
        return None

    def batch_of(self, image: np.ndarray) -> dict[str, Any]:
        """Return a BGR image as the test loader would give it."""
        return pseudo_collate([self._in_memory(sample_of(image))])

    @cached_property
    def _in_memory(self) -> Compose:
        init_default_scope(self._scope)
        *steps, packing = [step for step in self.steps if not _type_of(step).startswith(("Load", "Tiles"))]
        if _type_of(packing).endswith(("PackDetInputs", "PackSegInputs")):  # which would ask for the labels too
            packing = dict(packing, meta_keys=("ori_shape", "img_shape", "scale_factor"))
        return Compose([*steps, packing])


def _type_of(step: dict[str, Any]) -> str:
    """Return a step's type without any scope, such as ``mmdet.``, before it."""
    return step["type"].rpartition(".")[2]
