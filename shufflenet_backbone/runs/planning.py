"""Setting up a run: read the settings and the data, decide, write the config once, and build the trainer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from mmengine import Config
from mmengine.dist import is_main_process

from ..configs.parts import checkpoint_hook_in, datasets_in
from ..configs.settings import Record
from ..configs.stored import StoredConfig, config_in
from ..data.dataset import LabelledImages
from ..data.hold_out import FEWEST_TO_CHOOSE_BY
from ..data.problems import summarise
from ..data.repeats import Seen, radius_for
from ..data.tree import check_ignored
from ..errors import InputError
from ..inference.specs import SpecWriter
from ..notes import notes
from ..tasks.registry import task_of
from ..tasks.task import Task
from ..training.best import criteria
from ..training.plan import Plan
from ..training.runner import Trainer
from . import resuming
from .asking import asked_config
from .demo import was_a_demo, write_demo_data
from .options import TrainingOptions
from .splits import Splits, read_splits
from .starting import Start, fit_to_start, seen_before, starting_state


def prepare_run(options: TrainingOptions) -> Trainer:
    """Return the trainer of the run that the options ask for: a new one, or the one that they resume."""
    asked = asked_config(options) if options.config else None
    resumed = resuming.find_run(options, asked)
    if resumed:
        config, start = resumed
        return _prepare_resuming(config, options.data_root, start)
    if asked is None:
        raise InputError("give a config to train, or --resume with a run's folder")
    if options.qat and not asked.get("load_from"):
        raise InputError("--qat fine-tunes a trained model: give it with --load-from")

    asked.resume = False  # there is nothing to resume yet
    data_root = options.data_root
    if options.demo:
        data_root = str(write_demo_data(task_of(asked), asked.work_dir))
    elif data_root:
        check_ignored(Path(data_root), options.ignore)
    return prepare_training(asked, data_root, request=resuming.request_record(options))


def prepare_training(
    asked: Config, data_root: str | None = None, request: Mapping[str, object] | None = None
) -> Trainer:
    """Return the trainer of a new run. ``asked`` is left as it is, and the trainer's ``cfg`` has what was decided.

    Args:
        request: What the checkpoints keep of the user's options, so that a resumed run can compare them.
    """
    task = task_of(asked)
    start = Start.read(asked.load_from) if asked.get("load_from") else None
    recipe = task.with_data(asked, data_root)
    settings = task.settings.read(recipe)
    splits = _read_new_splits(task, recipe, settings, start)
    if splits:
        splits.raise_errors()
        settings = fit_to_data(task, recipe, settings, splits, config_in(start.checkpoint["meta"]) if start else {})
        settings = _fit_batch(task, recipe, settings, len(splits.train))
    settings = fit_to_start(settings, recipe, start)
    config = task.apply(recipe, settings)

    plan = _plan(task, config, splits, request)
    if start:
        state_for = partial(starting_state, task, config, start)
        plan = replace(plan, starting_state=state_for, scores_its_start=start.can_score(settings.classes or ()))
    return _build(task, config, splits, plan)


def fit_to_data(task: Task, recipe: Config, settings: Record, splits: Splits, started_from: StoredConfig) -> Record:
    """Take all the decisions that follow from the data, and tell the user of those that they may wish to override."""
    settings = task.fit(settings, recipe, splits.train, started_from)
    for data in splits.by_loader().values():
        settings = task.fit_to_split(settings, recipe, data)
    if is_main_process():
        for reason in settings.reasons:
            notes.info(reason)
    return settings


def _read_new_splits(task: Task, recipe: Config, settings: Record, start: Start | None) -> Splits | None:
    if datasets_in(recipe).get("val_dataloader", {}).get("split") == "test":
        raise InputError("a test split must not pick best.pth; set val_dataloader.dataset.split to 'val'")
    earlier = partial(seen_before, task, recipe, start)
    splits = read_splits(task, recipe, settings, earlier)
    if not (splits and start) or settings.classes:
        return splits
    is_only_reordered = start.classes != splits.train.classes and sorted(start.classes) == sorted(splits.train.classes)
    if is_only_reordered:  # in the checkpoint's order, its last layers stay usable
        return read_splits(task, recipe, replace(settings, classes=start.classes), earlier)
    return splits


def _fit_batch(task: Task, recipe: Config, settings: Record, images: int) -> Record:
    """Shrink the batch to a data set that is smaller than it. The learning rate follows the batch."""
    batch_size = recipe.train_dataloader.batch_size
    smallest = task.smallest_batch(recipe.model)
    if batch_size < smallest:
        raise InputError(f"train_dataloader.batch_size must be at least {smallest}; got {batch_size!r}")
    return replace(settings, batch_size=min(batch_size, max(images, 2)))


def _prepare_resuming(stored: Config, data_root: str | None, start: Start) -> Trainer:
    """Return the trainer that goes on with a run. Its config has every decision in it already."""
    task = task_of(stored)
    meta = start.checkpoint["meta"]
    if was_a_demo(meta) and data_root is None:
        data_root = str(write_demo_data(task, stored.work_dir))
    recipe = task.with_data(stored, data_root)
    settings = task.settings.read(recipe)
    splits = read_splits(task, recipe, settings, partial(_seen_by_run, start), resuming=True)
    if splits:
        splits.raise_errors()
    # Inheriting is for the decisions deeper in the config. The top-level settings stay as the run has them.
    top_level = {name: getattr(settings, name) for name in settings.declarations()}
    inherited = task.inherit(settings, recipe, meta["config"])
    settings = replace(inherited, **top_level)
    config = task.apply(recipe, settings)

    plan = _plan(task, config, splits, meta.get("request", {}))
    return _build(task, config, splits, replace(plan, resumed=start.checkpoint))


def _seen_by_run(start: Start, train: LabelledImages) -> Seen:
    """Return the run's record of its images. A run from before such records trained on its whole training split."""
    record = Seen.load(start.checkpoint["meta"])
    if record:
        return record
    if train.unsplit:
        raise InputError(
            f"Cannot resume {start.path}: it does not record which images it held out. Start a new run from it with "
            "--load-from, on data that has a validation split of new images."
        )
    return Seen.of(train.images, radius_for(train.images))


def _plan(task: Task, config: Config, splits: Splits | None, request: Mapping[str, object] | None) -> Plan:
    provenance = {} if request is None else dict(request=request)
    plan = Plan(
        criteria=criteria(checkpoint_hook_in(config), task.score),
        provenance=provenance,
        describe=SpecWriter(task, config),
    )
    if splits is None:
        return plan
    plan = replace(plan, provenance=provenance | splits.seen.stored())
    if splits.val is None:
        return plan
    return replace(plan, validation_digest=int(splits.val.images["digest"].sum()) // 2)  # within a signed 64 bits


def _build(task: Task, config: Config, splits: Splits | None, plan: Plan) -> Trainer:
    """Build the trainer, and log what its data holds."""
    datasets = splits.with_pipelines(config).by_loader() if splits else {}
    trainer = Trainer.build(config, datasets, plan)
    val = datasets.get("val_dataloader")
    if val is not None and len(val) < FEWEST_TO_CHOOSE_BY:
        trainer.logger.warning(
            f"{len(val)} validation images are too few to trust a score or to choose by, so best.pth gets the "
            f"last weights and the usual threshold. Choosing takes {3 * FEWEST_TO_CHOOSE_BY} labelled images in all."
        )
    for data in datasets.values():
        counts = ", ".join(f"{amount:,} {unit}" for unit, amount in data.amounts(task.counted).items())
        trainer.logger.info(f"{data.split}: {counts}\n{summarise(data.problems)}".strip())
    return trainer
