"""Training: the command as a function, and the setting up of a run."""

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from mmengine import Config
from mmengine.registry import MODELS
from torch import Tensor

from shufflenet_runtime.addresses import may_hold_secrets

from ..backbone import ShuffleNet
from ..configs.parts import datasets_in, set_class_count, steps_in
from ..configs.reading import fit_to_checkpoint, follow_settings
from ..configs.stored import config_in, training_data
from ..data.dataset import LabelledImages
from ..data.hold_out import FEWEST_TO_CHOOSE_BY
from ..data.problems import few, summarise
from ..data.repeats import Seen, radius_for
from ..data.tree import check_ignored
from ..errors import InputError
from ..inference.training_data import seen_by
from ..paths import as_text
from ..reports.sheets import draw_predictions
from ..runs import resuming
from ..runs.data import point_at_data, read_split
from ..runs.demo import DEMO_FOLDER, write_demo_data
from ..runs.fitting import fit_to_data, go_gently, keep_known_classes
from ..runs.request import Request
from ..runs.splits import Splits, read_splits
from ..tasks.registry import task_of
from ..tasks.task import Task
from ..training import Trainer
from ..training.best import Best, criteria
from ..weights.catalogue import CATALOGUE, DETECTORS, locate
from ..weights.files import Checkpoint, State, classes_of, read_checkpoint
from ..weights.pretrained import fitting_backbone, unfilled

_ADVICE = "give the data a validation split of new images, in another folder"


class Start(NamedTuple):
    """Weights that a run begins from."""

    path: Path
    checkpoint: Checkpoint

    @classmethod
    def read(cls, source: str | Path) -> "Start":
        """Read the weights from a file, a URL or a catalogue name."""
        return cls(path := locate(source), read_checkpoint(path))


class Training(NamedTuple):
    """How a run ended."""

    folder: Path
    steps: int
    best: Best | None  # if it validated, in the process that kept the checkpoints


def train(
    config: str | Path | None = None,
    data_root: str | Path | None = None,
    *,
    work_dir: str | Path | None = None,
    demo: bool = False,
    epochs: int | None = None,
    lr: float | None = None,
    batch_size: int | None = None,
    image_size: int | tuple[int, int] | None = None,
    skip_bad: bool = False,
    ignore: Sequence[str] | None = None,
    pretrained: str | Path | None = None,
    load_from: str | Path | None = None,
    resume: str | Path | bool | None = None,
    amp: bool | None = None,
    auto_scale_lr: bool = False,
    teacher: str | None = None,
    qat: bool = False,
    seed: int | None = None,
    cfg_options: Mapping[str, object] | None = None,
    launcher: str = "none",
) -> Training:
    """``shufflenet train``. Each argument is the flag of that name."""
    if data_root is not None and demo:
        raise InputError("give data_root or demo, and not both")
    if pretrained and load_from:
        raise InputError("give pretrained or load_from, and not both")
    switches = dict(demo=demo, skip_bad=skip_bad, auto_scale_lr=auto_scale_lr, qat=qat)
    values = dict(epochs=epochs, lr=lr, batch_size=batch_size, image_size=image_size, amp=amp, seed=seed, ignore=ignore)
    files = dict(pretrained=_weights_named(pretrained), load_from=_weights_named(load_from), teacher=as_text(teacher))
    flags = {name: True for name, on in switches.items() if on} | values | files
    choices = {f"--{name.replace('_', '-')}": value for name, value in flags.items() if value is not None}
    resumed = resume if isinstance(resume, bool) else as_text(resume)
    trainer = prepare_request(
        Request(
            as_text(config),
            {**(cfg_options or {}), **choices},
            as_text(data_root),
            as_text(work_dir),
            resumed,
            launcher,
        )
    )
    trainer.train()
    folder, best = Path(trainer.work_dir), trainer.best() if trainer.rank == 0 else None
    if best:
        draw_predictions(
            best.checkpoint, trainer.saved_config, trainer.val_dataloader.dataset, folder / "predictions.png"
        )
    return Training(folder, trainer.max_iters, best)


def _weights_named(weights: str | Path | None) -> str | None:
    """A URL's query may be a token, which the log and every checkpoint would keep. So its download stands for it."""
    if weights is None:
        return None
    return str(locate(weights) if may_hold_secrets(weights) and {"?", "@"} & {*str(weights)} else weights)


def prepare_request(request: Request) -> Trainer:
    """A new run, or the one that the request resumes."""
    asked = request.configure() if request.config else None
    resume, work_dir = (asked.resume, asked.work_dir) if asked else (request.resume, request.work_dir)
    file, its_folder = resuming.find_checkpoint(resume, work_dir) if resume else (None, None)
    if file is not None:
        start = Start.read(file)
        config = resuming.continued_config(request, asked, start.checkpoint, file)
        config.work_dir = request.work_dir or its_folder or work_dir or str(Path("work_dirs", file.stem))
        config.update(resume=str(file), launcher=request.launcher)
        return _prepare_resuming(config, request.data_root, start)
    if asked is None:
        raise InputError("give a config to train, or --resume with a run's folder")
    if request.choices.get("--qat") and not asked.get("load_from"):
        raise InputError("--qat fine-tunes a trained model: give it with --load-from")
    asked.update(resume=False, launcher=request.launcher)
    if request.data_root:
        check_ignored(Path(request.data_root), request.choices.get("--ignore"))
    trainer = prepare_training(asked, str(write_demo_data(asked)) if "--demo" in request.choices else request.data_root)
    trainer.provenance = {**trainer.provenance, **resuming.record_of(request)}
    return trainer


def prepare_training(config: Config, data_root: str | None = None) -> Trainer:
    """Read and check the data, fit the model to it, and find the weights to start from."""
    task, start = task_of(config), Start.read(config.load_from) if config.get("load_from") else None
    if start:
        fit_to_checkpoint(config.model, start.checkpoint)
    # A pruned backbone has to recover, which takes the full rate.
    starts_trained = (
        not config.model.get("backbone", {}).get("bottlenecks") if start else steps_in(config.model, "Pretrained")
    )
    is_fine_tuning = config.get("fine_tuning") and starts_trained
    if is_fine_tuning:
        go_gently(config)
    point_at_data(config, task, data_root)
    follow_settings(config, task)
    if datasets_in(config).get("val_dataloader", {}).get("split") == "test":
        raise InputError("a test split must not pick best.pth; set val_dataloader.dataset.split to 'val'")

    def earlier(data: LabelledImages) -> Seen:
        seen = Seen()
        for each in [start] if start else map(Start.read, _pretrained_files(config, task)):
            seen = seen.including(seen_by(each.checkpoint["meta"], each.path, data, _ADVICE))
        return seen

    listed, known = config.get("classes"), classes_of(start.checkpoint) if start else []
    splits = read_splits(config, task, listed, earlier)
    if splits and not listed and known != splits.train.classes and sorted(known) == sorted(splits.train.classes):
        splits = read_splits(config, task, known, earlier)  # keep the last layers usable
    if splits:
        splits.raise_errors()
        fit_to_data(config, task, splits, config_in(start.checkpoint) if start else None)
        _fit_batch(config, task, len(splits.train))
        if is_fine_tuning and len(_rows_of_same_name(splits.train.classes, known)) == len(splits.train.classes) > 0:
            keep_known_classes(config)
    trainer = _build(config, task, splits)
    if start:
        trainer.initial_state = _fine_tuning_state(trainer, task, start)
        trainer.scores_its_start = _knows_a_class(start, config.get("classes") or ())
    return trainer


def _prepare_resuming(config: Config, data_root: str | None, start: Start) -> Trainer:
    task, meta = task_of(config), start.checkpoint["meta"]
    began_on = Path(training_data(meta).get("data_root", ""))
    if began_on.name == DEMO_FOLDER and data_root is None:
        data_root = str(write_demo_data(config))
    # The setting came with the record of held-out images. An older run taught photos with no label file as background.
    is_an_older_run = "held_out" not in meta.get("seen", {})
    if "unlabelled" in task.settings and is_an_older_run:
        config.setdefault("unlabelled", "background")
    point_at_data(config, task, data_root)
    follow_settings(config, task, trained_as=meta["config"])
    recorded = "seen" in meta or isinstance(training_data(meta).get("hold_out"), str)

    def earlier(data: LabelledImages) -> Seen:
        if recorded:
            return seen_by(meta, start.path, data, "start a new run")
        return Seen.of(data.images, radius_for(data.images))

    val = None if recorded else read_split(config, task, "val_dataloader", None, named_only=True)
    if val is not None and val.absent:  # such a run validated on its test split, and has trained on all the rest
        datasets_in(config)["val_dataloader"]["split"] = "test"
    if splits := read_splits(config, task, config.get("classes"), earlier, resuming=True):
        splits.raise_errors()
    trainer = _build(config, task, splits)
    trainer.resumed = start.checkpoint
    trainer.provenance = {**trainer.provenance, "request": meta.get("request", {})}
    return trainer


def _pretrained_files(config: Config, task: Task) -> Sequence[str]:
    """Those that may be checkpoints of ours."""
    sources = [step["checkpoint"] for step in steps_in(config.model, "Pretrained")]
    if task.sections(config.model) is None:  # a stock backbone may name files that only MMEngine can fetch
        return [source for source in sources if Path(source).is_file()]
    return [source for source in sources if source not in CATALOGUE | DETECTORS]


def _fit_batch(config: Config, task: Task, images: int) -> None:
    loader, smallest = config.train_dataloader, task.smallest_batch(config.model)
    if loader.batch_size < smallest:
        raise InputError(f"train_dataloader.batch_size must be at least {smallest}; got {loader.batch_size!r}")
    loader.batch_size = min(loader.batch_size, max(images, 2))  # the learning rate follows this


def _build(config: Config, task: Task, splits: Splits | None) -> Trainer:
    chosen_by = criteria(config.get("default_hooks", {}).get("checkpoint") or {}, task.score)
    datasets = splits.by_loader() if splits else {}
    trainer = Trainer.build(config, datasets)
    trainer.criteria = chosen_by
    trainer.provenance = splits.seen.stored() if splits else {}
    if splits and splits.val is not None:
        trainer.validation_digest = int(splits.val.images["digest"].sum()) // 2  # within a signed 64 bits
    if splits and splits.val is not None and len(splits.val) < FEWEST_TO_CHOOSE_BY:
        trainer.logger.warning(
            f"{len(splits.val)} validation images are too few to trust a score or to choose by, so best.pth gets the "
            f"last weights and the usual threshold. Choosing takes {3 * FEWEST_TO_CHOOSE_BY} labelled images in all."
        )
    for data in datasets.values():
        counts = ", ".join(f"{amount:,} {unit}" for unit, amount in data.amounts(task.counted).items())
        trainer.logger.info("\n".join([f"{data.split}: {counts}", summarise(data.problems)]).strip())
    return trainer


def _fine_tuning_state(trainer: Trainer, task: Task, start: Start) -> State:
    state, model, config = start.checkpoint["state_dict"], trainer.bare_model, trainer.cfg
    if isinstance(getattr(model, "backbone", None), ShuffleNet):
        state = state | fitting_backbone(model.backbone, start.checkpoint, start.path)
    if config.get("classes") and classes_of(start.checkpoint) != list(config.classes):
        # The last layers are those whose shape follows the number of classes. They must start again even
        # when only the names differ.
        wider = copy.deepcopy(config.model)
        task.drop_training_parts(wider)
        set_class_count(wider, len(config.classes) + 1)
        last_layers = unfilled(MODELS.build(wider).state_dict(), model.state_dict())
        fresh, classes, known = model.state_dict(), list(config.classes), classes_of(start.checkpoint)
        rows = _rows_of_same_name(classes, known)
        kept = {
            key: _with_rows(fresh[key], state[key], rows)
            for key in state.keys() & last_layers
            if (len(fresh[key]), state[key].shape) == (len(classes), (len(known), *fresh[key].shape[1:]))  # a row each
        }
        state = {key: value for key, value in state.items() if key not in last_layers} | kept
        except_for = f", except for {few([classes[row] for row in rows])}" if kept and rows else ""
        trainer.logger.info(f"{start.path} was trained on other classes, so the last layers are reset{except_for}.")
    return state


def _knows_a_class(start: Start, classes: Sequence[str]) -> bool:
    """Whether the weights could score anything before training. Those of a model without classes always can."""
    return not classes or bool(_rows_of_same_name(classes, classes_of(start.checkpoint)))


def _rows_of_same_name(classes: Sequence[str], known: Sequence[str]) -> dict[int, int]:
    """For each class that the weights know, its number and the one that it had."""
    numbers = {name.casefold(): row for row, name in enumerate(known)}
    return {row: numbers[name.casefold()] for row, name in enumerate(classes) if name.casefold() in numbers}


def _with_rows(fresh: Tensor, trained: Tensor, rows: Mapping[int, int]) -> Tensor:
    mixed = fresh.cpu().clone()
    mixed[list(rows)] = trained[list(rows.values())].to(mixed.dtype)
    return mixed
