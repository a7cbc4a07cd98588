"""Setting up a training run."""

import copy
from pathlib import Path

from mmengine import Config
from mmengine.registry import MODELS

from ..backbone import ShuffleNet
from ..data.configs import datasets_in, set_class_count
from ..data.problems import summarise
from ..data.task import Task
from ..errors import InputError
from ..training import Trainer, checkpoints
from ..weights.catalogue import locate
from ..weights.files import Checkpoint, State, classes_of, read_checkpoint
from ..weights.pretrained import check_backbone, unfilled
from ..weights.published import convert
from .configs import fit_to_checkpoint, stored_anchors
from .data import point_at_data, read_split
from .tasks import task_of


def prepare_training(config: Config, data_root: str | None = None) -> Trainer:
    """Read and check the data, fit the model to it, and find the weights to start from."""
    task, source = task_of(config), _starting_file(config)
    start = read_checkpoint(source) if source else None
    resuming = start is not None and bool(config.get("resume"))
    if start is not None:
        fit_to_checkpoint(config.model, start)
        if resuming:
            _continue_as_begun(config, start, source)
    point_at_data(config, task, data_root)
    datasets = _read_data(config, task, start)
    if resuming and start and datasets and list(config.classes) != classes_of(start):
        raise InputError(f"Cannot resume {source}: it was trained on other classes; start from it with --load-from")

    trainer = Trainer.build(config, datasets)
    trainer.score_name = task.score
    for data in datasets.values():
        amounts = {"images": len(data), task.counted: data.counts().sum(), "classes": len(data.classes)}
        counts = ", ".join(f"{amount:,} {unit}" for unit, amount in amounts.items())
        trainer.logger.info("\n".join([f"{data.split}: {counts}", summarise(data.problems)]).strip())
    if resuming:
        trainer.resumed = start
    elif start and source:
        trainer.initial_state = _fine_tuning_state(trainer, start, source)
    return trainer


def _continue_as_begun(config: Config, start: Checkpoint, source: Path | None) -> None:
    """A config's defaults may have changed since the run began."""
    if not {"optimizer", "format_version"} <= start.keys():
        raise InputError(f"{source}: holds no training state to resume; start from it with --load-from")
    config.randomness = dict(config.get("randomness", {}), seed=start["meta"]["seed"])
    stored = start["meta"]["config"]["optim_wrapper"].get("optimizer", {})
    for setting in ("lr", "weight_decay"):  # the optimiser's state brings its own, so the record must agree
        if isinstance(stored.get(setting), float):
            config.optim_wrapper.optimizer[setting] = stored[setting]
    if config.model.get("distillation") and "distillation.projections.0.weight" not in start["state_dict"]:
        config.model.distillation.map_weight = 0


def _starting_file(config: Config) -> Path | None:
    """To resume, the work folder's newest checkpoint comes before the file that the run began from."""
    if isinstance(config.get("resume"), str):
        return Path(config.resume)
    if config.get("resume") and (newest := checkpoints.newest(Path(config.work_dir))):
        return newest
    config.resume = False
    return locate(config.load_from) if config.get("load_from") else None


def _read_data(config: Config, task: Task, start: Checkpoint | None) -> dict:
    listed = config.get("classes")
    train = read_split(config, task, "train_dataloader", listed)
    if train is None:
        return {}
    known = classes_of(start) if start else []
    if not listed and known != train.classes and sorted(known) == sorted(train.classes):
        train = read_split(config, task, "train_dataloader", known) or train  # keep the last layers usable
    val = read_split(config, task, "val_dataloader", **train.class_settings())

    config.classes = train.classes
    if train.unsplit_digest:
        datasets_in(config)["train_dataloader"]["hold_out"] = train.unsplit_digest
    for dataset in datasets_in(config).values():
        dataset.update(train.class_settings())
    set_class_count(config.model, len(train.classes))
    task.fit(config, train, stored_anchors(start))
    loader, smallest = config.train_dataloader, 2 if config.model.type in ("SSDLite", "ShuffleClassifier") else 1
    if not isinstance(loader.batch_size, int) or loader.batch_size < smallest:  # BatchNorm fails on 1x1 maps
        raise InputError(f"train_dataloader.batch_size must be at least {smallest}; got {loader.batch_size!r}")
    loader.batch_size = min(loader.batch_size, max(len(train), 2))  # the learning rate follows this
    return dict(train_dataloader=train) | (dict(val_dataloader=val) if val else {})


def _fine_tuning_state(trainer: Trainer, start: Checkpoint, source: Path) -> State:
    state, model, config = start["state_dict"], trainer.bare_model, trainer.cfg
    if isinstance(getattr(model, "backbone", None), ShuffleNet):
        state = state | convert(state)
        check_backbone(model.backbone, state, source)
    if "classes" in config and classes_of(start) != list(config.classes):
        # The last layers are those whose shape follows the number of classes. They must start again even
        # when only the names differ.
        wider = copy.deepcopy(config.model)
        wider.pop("distillation", None)
        set_class_count(wider, len(config.classes) + 1)
        last_layers = unfilled(MODELS.build(wider).state_dict(), model.state_dict())
        state = {key: value for key, value in state.items() if key not in last_layers}
        trainer.logger.info(f"{source} was trained on other classes, so the last layers are reset.")
    return state
