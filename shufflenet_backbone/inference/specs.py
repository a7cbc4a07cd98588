"""The ``ModelSpec`` of a trained model, which its checkpoints store with the thresholds that validation chose."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from mmengine import Config
from torch import nn

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import FixedSize, Resizing
from shufflenet_runtime.spec import ModelSpec

from ..configs.parts import datasets_in
from ..configs.ranges import is_number
from ..errors import InputError
from ..tasks.pixel_model import PixelModel
from ..tasks.task import Task
from ..weights.files import State
from .preparation import Preparation

USUAL_THRESHOLD = 0.3
_ANY_SIZE = Size(0, 0)
Thresholds = Mapping[str, Any]  # fields of a decoder, by name


def runs_in_runtime(model: nn.Module, preparation: Preparation) -> bool:
    """Return whether the runtime's pipeline can resize and decode for this model. Any other does both itself."""
    return isinstance(model, PixelModel) and preparation.resizing is not None


def spec_of(
    task: Task,
    config: Config,
    preparation: Preparation,
    model: nn.Module,
    state: State,
    classes: Sequence[str],
    thresholds: Thresholds,
) -> ModelSpec:
    """Describe a model that was built from this config, and that has the weights ``state``."""
    if runs_in_runtime(model, preparation):
        assert isinstance(model, PixelModel) and preparation.resizing is not None
        resizing = preparation.resizing
        outputs = model.output_names()
        decoder = model.decoder_for(state)
    else:
        resizing = Resizing()
        outputs = ()
        decoder = task.stock_decoder(config)
    chosen = {name: thresholds[name] for name in decoder.chosen_by_validation if name in thresholds}
    decoder = replace(decoder.with_threshold(USUAL_THRESHOLD), **chosen)
    return ModelSpec(task.name, tuple(classes), resizing, preparation.levels, outputs, decoder, preparation.tiling)


def stored_form(spec: ModelSpec) -> dict[str, Any]:
    """Return the spec as a checkpoint keeps it, which is as an export's ``model.json`` does."""
    size = spec.resizing.size if isinstance(spec.resizing, FixedSize) else _ANY_SIZE
    return spec.to_json(size)


def figures_in(meta: Mapping[str, Any]) -> dict[str, float]:
    """Return the figures of the validation at which a checkpoint was saved, leaving out any that it could not give."""
    return _measured(meta.get("metrics"))


def _measured(figures: object) -> dict[str, float]:
    """Return the figures that had something to measure. Any other is negative."""
    if not isinstance(figures, Mapping):
        return {}
    return {str(name): value for name, value in figures.items() if isinstance(value, float) and value >= 0}


def thresholds_in(meta: Mapping[str, Any], task: Task) -> Thresholds:
    """Return the thresholds of a checkpoint's spec. One from before specs has them among its validation figures."""
    spec = meta.get("spec")
    decoder = spec.get("decoder") if isinstance(spec, dict) else None
    if not isinstance(decoder, dict):
        return task.thresholds_from(figures_in(meta))
    return {name: value for name, value in decoder.items() if _is_a_threshold(value)}


def _is_a_threshold(value: object) -> bool:
    """Return whether a stored value is a score or some cosines. Anything else in a file is not trusted."""
    if isinstance(value, list | tuple):
        return all(is_number(item) for item in value)
    return is_number(value, 0, 1)


class SpecWriter:
    """Gives each checkpoint of a run its ``meta.spec``."""

    def __init__(self, task: Task, config: Config) -> None:
        self._task = task
        self._config = config

    def __call__(self, model: nn.Module, state: State, figures: Mapping[str, float]) -> dict[str, Any] | None:
        """Return the stored form of the model's spec, or None if the config has no usable test pipeline."""
        if "pipeline" not in datasets_in(self._config).get("test_dataloader", {}):
            return None
        classes = self._config.get("classes") or ()
        thresholds = self._task.thresholds_from(_measured(figures))
        try:
            spec = spec_of(self._task, self._config, self._preparation, model, state, classes, thresholds)
        except InputError:  # the weights must be saved all the same, and whatever opens them will give the cause
            return None
        return stored_form(spec)

    @cached_property
    def _preparation(self) -> Preparation:
        return Preparation(self._config)
