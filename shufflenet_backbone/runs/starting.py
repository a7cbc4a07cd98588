"""The weights that a run starts from, and what they mean for its settings."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mmengine import Config
from mmengine.logging import print_log
from mmengine.registry import MODELS
from torch import Tensor, nn

from ..backbone import ShuffleNet
from ..configs.editing import set_class_count
from ..configs.parts import steps_in
from ..configs.settings import Record
from ..data.dataset import LabelledImages
from ..data.problems import few
from ..data.repeats import Seen
from ..inference.training_data import seen_by
from ..tasks.task import Task
from ..weights.catalogue import CATALOGUE, DETECTORS, locate
from ..weights.files import Checkpoint, State, classes_of, read_checkpoint
from ..weights.pretrained import fitting_backbone, unfilled
from ..weights.variants import pruned_bottlenecks

_ADVICE = "give the data a validation split of new images, in another folder"


class Start(NamedTuple):
    """A checkpoint that a run begins from."""

    path: Path
    checkpoint: Checkpoint

    @classmethod
    def read(cls, source: str | Path) -> "Start":
        """Read the weights from a file, a URL or a catalogue name."""
        path = locate(source)
        return cls(path, read_checkpoint(path))

    @property
    def classes(self) -> list[str]:
        """The classes that the weights were trained on, which are empty if they do not say."""
        return classes_of(self.checkpoint)

    def rows_of(self, classes: Sequence[str]) -> dict[int, int]:
        """Return, for each of these classes that the weights know by name, its number here and the one that it had."""
        trained_rows = {name.casefold(): row for row, name in enumerate(self.classes)}
        names = [name.casefold() for name in classes]
        return {row: trained_rows[name] for row, name in enumerate(names) if name in trained_rows}

    def can_score(self, classes: Sequence[str]) -> bool:
        """Return whether the weights could score anything untrained. Those of a model without classes always can."""
        return not classes or bool(self.rows_of(classes))


def fit_to_start(settings: Record, recipe: Config, start: Start | None) -> Record:
    """Decide what follows from the starting weights: a backbone that starts trained must learn gently."""
    if start is None:
        is_trained = bool(steps_in(recipe.model, "Pretrained"))
        return replace(settings, lowers_backbone_rate=is_trained and bool(settings.fine_tuning))

    bottlenecks = pruned_bottlenecks(start.checkpoint["state_dict"])
    settings = replace(settings, loads_whole_checkpoint=True, bottlenecks=bottlenecks)
    is_pruned = bottlenecks or recipe.model.get("backbone", {}).get("bottlenecks")
    if is_pruned or not settings.fine_tuning:  # a pruned backbone has to recover, which takes the full rate
        return settings
    settings = replace(settings, lowers_backbone_rate=True)

    classes = settings.classes if settings.class_count else None  # which only our own reader has counted
    knows_every_class = classes and len(start.rows_of(classes)) == len(classes)
    if knows_every_class and "optim_wrapper.optimizer.lr" not in settings.overridden:
        assert settings.fine_tuning
        settings = replace(settings, rate_share=settings.fine_tuning.get("known_classes_lr_mult", 1))
    return settings


def seen_before(task: Task, recipe: Config, start: Start | None, data: LabelledImages) -> Seen:
    """Return the record of the pictures that the starting weights have been trained on, given the data in hand."""
    starts = [start] if start else map(Start.read, _pretrained_files(task, recipe))
    seen = Seen()
    for path, checkpoint in starts:
        seen = seen.including(seen_by(checkpoint["meta"], path, data, _ADVICE))
    return seen


def starting_state(task: Task, config: Config, start: Start, model: nn.Module) -> State:
    """Return the checkpoint's weights for this model. Its last layers start afresh if it has other classes."""
    state = start.checkpoint["state_dict"]
    backbone = getattr(model, "backbone", None)
    if isinstance(backbone, ShuffleNet):
        state = state | fitting_backbone(backbone, start.checkpoint, start.path)
    classes = list(config.get("classes") or ())
    if not classes or classes == start.classes:
        return state

    # The last layers must start again even when only the names differ, but for the rows of the same class.
    last_layers = _last_layers(task, config, model)
    fresh = model.state_dict()
    rows = start.rows_of(classes)
    partly_kept = {}
    for key in state.keys() & last_layers:
        has_a_row_for_each_class = len(fresh[key]) == len(classes)
        if has_a_row_for_each_class and state[key].shape == (len(start.classes), *fresh[key].shape[1:]):
            partly_kept[key] = _with_rows(fresh[key], state[key], rows)
    exception = f", except for {few([classes[row] for row in rows])}" if partly_kept and rows else ""
    print_log(f"{start.path} was trained on other classes, so the last layers are reset{exception}.", "current")
    return {key: value for key, value in state.items() if key not in last_layers} | partly_kept


def _last_layers(task: Task, config: Config, model: nn.Module) -> list[str]:
    """Return the names of the tensors whose shape follows the number of classes."""
    with_one_more = copy.deepcopy(config.model)
    for part in task.training_parts:
        with_one_more.pop(part, None)
    set_class_count(with_one_more, len(config.classes) + 1)
    return unfilled(MODELS.build(with_one_more).state_dict(), model.state_dict())


def _with_rows(fresh: Tensor, trained: Tensor, rows: Mapping[int, int]) -> Tensor:
    mixed = fresh.cpu().clone()
    mixed[list(rows)] = trained[list(rows.values())].to(mixed.dtype)
    return mixed


def _pretrained_files(task: Task, recipe: Config) -> list[str]:
    """Return the files that the model's parts start from, if they may be checkpoints of ours."""
    sources = [step["checkpoint"] for step in steps_in(recipe.model, "Pretrained")]
    if not task.is_own_model(recipe.model):  # a stock backbone may name files that only MMEngine can fetch
        return [source for source in sources if Path(source).is_file()]
    return [source for source in sources if source not in CATALOGUE | DETECTORS]
