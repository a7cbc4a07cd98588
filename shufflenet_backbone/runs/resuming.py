"""Going on with a run just as it began, from the config in its checkpoint."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmengine import Config

from ..configs.checking import override
from ..configs.editing import drop_pretrained
from ..configs.files import is_shipped
from ..configs.parts import dicts_in, leaves, steps_in, words
from ..configs.settings import Role
from ..errors import InputError
from ..tasks.reading import read_config
from ..tasks.registry import SAFE_SCOPES, task_of
from ..tasks.task import Task
from ..training import checkpoints
from ..weights.files import plain
from .demo import was_a_demo
from .options import SETTING_OF_OPTION, TrainingOptions, flag_of
from .starting import Start

_SETTING_OF_FLAG = {flag_of(option): key for option, key in SETTING_OF_OPTION.items()}
# MMEngine's settings that leave what is learnt alone, and so may change on the way.
_FREE_IN_MMENGINE = re.compile(
    r"(default_hooks\.(checkpoint|logger)|env_cfg|log_processor|log_level|visualizer|compile"
    r"|(val|test)_dataloader\.batch_size|\w+_dataloader\.(num_workers|persistent_workers|pin_memory))(\..*)?"
)
_NOT_RESTORED = ("overridden", "work_dir", "launcher", "resume", "experiment_name", "custom_imports")

# Text in a checkpoint is data. It is taken only where it can name no code and no file to load.
_TYPE_KEYS = ("type", "constructor", "ema_type")
_TRAINING_TYPES = words(
    """
    InfiniteSampler SGD Adam AdamW OptimWrapper NoDecayOnNormsAndBiases LinearLR CosineAnnealingLR PolyLR MultiStepLR
    ConstantLR LoggerHook CheckpointHook EMAHook QuantisationAwareHook Visualizer LocalVisBackend TensorboardVisBackend
    """
)
_NESTED_TEXT_KEYS = words(
    "task arch layer data_root split hold_out meta_keys save_best rule load_from log_level sync_bn mp_start_method"
)


class _Change(NamedTuple):
    """A setting or an option that the user now wants other than the run has it."""

    wanted: object
    actual: object


def request_record(options: TrainingOptions) -> dict[str, Any]:
    """Return what a checkpoint keeps of the options and of the config file, by which a later request is compared."""
    assert options.config is not None
    config = read_config(options.config)
    shipped = Path(config.filename).stem if is_shipped(config) else None
    known = task_of(config).vocabulary(config.model).top_level
    written = dict(leaves(plain({key: config[key] for key in known & config.keys()})))
    return dict(choices=options.choices, shipped=shipped, written=written)


def find_run(options: TrainingOptions, asked: Config | None) -> tuple[Config, Start] | None:
    """Return the config and the checkpoint of the run to resume, or None if the options resume none.

    Args:
        asked: The config that the options amount to, if they name one. It must not conflict with the run.
    """
    resume = asked.resume if asked else options.resume
    work_dir = asked.work_dir if asked else options.work_dir
    if not resume:
        return None
    file, run_folder = _find_checkpoint(resume, work_dir)
    if file is None:
        return None
    start = Start.read(file)
    config = _continued_config(options, asked, start)
    config.work_dir = options.work_dir or run_folder or work_dir or str(Path("work_dirs", file.stem))
    config.resume = str(file)
    config.launcher = options.launcher
    return config, start


def _find_checkpoint(resume: str | bool, work_dir: str | None) -> tuple[Path | None, str | None]:
    """Return the file to go on from, if there is one; and the work folder that ``resume`` points to, if it does."""
    if not isinstance(resume, str):
        return (checkpoints.newest(Path(work_dir)) if work_dir else None), None
    path = Path(resume)
    if not path.is_dir():
        is_in_a_work_folder = path.with_name("trained_config.py").exists()
        return path, (str(path.parent) if is_in_a_work_folder else None)
    newest = checkpoints.newest(path)
    if newest is None:
        raise InputError(f"{path}: has no checkpoint to resume")
    return newest, resume


def _continued_config(options: TrainingOptions, asked: Config | None, start: Start) -> Config:
    """Return the run's own config, with those of the user's changes that do not affect what is learnt."""
    source, checkpoint = start
    stored = checkpoint["meta"].get("config")
    if not ({"optimizer", "format_version"} <= checkpoint.keys() and isinstance(stored, dict)):
        raise InputError(f"{source}: holds no training state to resume; start from it with --load-from")
    stored.setdefault("randomness", {})["seed"] = checkpoint["meta"]["seed"]
    task = task_of(stored)
    changes = _changes(task, options, asked, checkpoint["meta"])
    for key, change in changes.items():
        if not _is_free(task, _setting_of(key)):
            raise InputError(
                f"Cannot resume {source} with {key} as {change.wanted!r}: the run has {change.actual!r}. "
                f"To go on as it began, give only --resume {source}. To change it, start a new run with --load-from."
            )

    vocabulary = task.vocabulary(stored["model"])
    restored = {key: value for key, value in stored.items() if key in vocabulary.top_level - {*_NOT_RESTORED}}
    drop_pretrained(restored["model"])
    task.migrate(restored, checkpoint)
    trusted = asked.to_dict() if asked else {}
    _check_text(task, restored, trusted, source)
    config = Config(_with_own_objects(restored, trusted))
    override(config, vocabulary, {_setting_of(key): change.wanted for key, change in changes.items()})
    return config


def _setting_of(key: str) -> str:
    """Return the dotted key that a flag stands for. Any other flag, or a dotted key, stays as it is."""
    return _SETTING_OF_FLAG.get(key, key)


def _is_free(task: Task, setting: str) -> bool:
    return setting in task.settings.declarations(Role.FREE_ON_RESUMING) or bool(_FREE_IN_MMENGINE.fullmatch(setting))


def _changes(task: Task, options: TrainingOptions, asked: Config | None, meta: Mapping[str, Any]) -> dict[str, _Change]:
    """Return all that the user now wants other than the run has it, by flag or by dotted key."""
    first_request = meta.get("request", {})
    actual = _as_the_run_has_it(options, meta)
    choices = options.choices
    wanted = dict(choices)
    if asked and first_request:
        wanted = _edits_to_file(options, first_request) | wanted
    elif asked:
        wanted["model.type"] = asked.model.type
    in_asked = dict(leaves(plain(asked.to_dict()))) if asked else {}
    first_choices = {_setting_of(key): value for key, value in first_request.get("choices", {}).items()}

    changes = {}
    for key, value in wanted.items():
        setting = _setting_of(key)
        if key in _NOT_RESTORED or _same(value, actual.get(key)):
            continue
        # Other options may have rescaled a value since it was given, as --epochs does the validation interval.
        is_rescaled = key in choices and key in in_asked and _same(in_asked[key], actual.get(key))
        is_repeated = setting in first_choices and _same(value, first_choices[setting]) and not _is_free(task, setting)
        if not (is_rescaled or is_repeated):
            changes[key] = _Change(value, first_choices.get(setting, actual.get(key)))
    return changes


def _as_the_run_has_it(options: TrainingOptions, meta: Mapping[str, Any]) -> dict[str, object]:
    """Return the run's value for each dotted key, and for each flag."""
    stored = meta["config"]
    settings = dict(leaves(stored))
    flags = {flag: settings.get(key) for flag, key in _SETTING_OF_FLAG.items()}
    flags["--amp"] = bool(settings.get("amp"))
    flags["--epochs"] = settings.get("train_cfg.max_epochs")
    flags["--teacher"] = settings.get("model.distillation.teacher")
    flags["--auto-scale-lr"] = settings.get("auto_scale_lr.enable")
    flags["--qat"] = bool(steps_in(stored, "QuantisationAwareHook"))
    flags["--demo"] = was_a_demo(meta)
    flags["--pretrained"] = None if meta.get("request") else options.pretrained  # which older runs did not keep
    return settings | flags


def _edits_to_file(options: TrainingOptions, first_request: Mapping[str, Any]) -> dict[str, object]:
    """Return the settings that the config file now has other values for. A shipped one only has newer defaults."""
    request = request_record(options)
    if request["shipped"] and request["shipped"] == first_request["shipped"]:
        return {}
    now = request["written"]
    then = first_request["written"]
    overrides = options.overrides
    keys = [key for key in sorted({*now, *then}) if not key.startswith(_NOT_RESTORED) and key not in overrides]
    return {key: now.get(key) for key in keys if now.get(key) != then.get(key)}


def _same(first: object, second: object) -> bool:
    """Return whether two values are equal, where a tuple equals the list of its items."""
    if isinstance(first, list | tuple) and isinstance(second, list | tuple):
        return list(first) == list(second)
    return first == second


def _check_text(task: Task, stored: Mapping[str, object], trusted: Mapping[str, object], source: Path) -> None:
    """Raise if the stored config has text that could name code or a file, unless the user's own config has it too."""
    declarations = task.settings.declarations()
    dataset_arguments = [declaration.argument for declaration in declarations.values()]
    text_keys = {*_NESTED_TEXT_KEYS, *task.text_keys, *declarations, *dataset_arguments}
    safe_types = task.safe_types | _TRAINING_TYPES
    for key, text in sorted(_texts_in(stored) - _texts_in(plain(trusted))):
        is_a_safe_scope = key in ("default_scope", "_scope_") and text in SAFE_SCOPES
        is_a_safe_type = key in _TYPE_KEYS and text in safe_types
        if not (is_a_safe_scope or is_a_safe_type or key in text_keys):
            raise InputError(
                f"{source}: its config has {key}={text!r}, which a checkpoint may not. If you trust it, give the run's "
                "config file, and repeat any --cfg-options that set that"
            )


def _texts_in(config: object) -> set[tuple[str, str]]:
    """Return every piece of text in a config, with the key that holds it."""
    texts = set()
    for part in dicts_in(config):
        for key, value in part.items():
            texts |= {(str(key), text) for text in _strings_in(value)}
    return texts


def _strings_in(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [text for item in value for text in _strings_in(item)]
    if isinstance(value, Mapping | int | float | None):
        return []
    return [str(value)]


def _with_own_objects(stored: Any, trusted: Any) -> Any:
    """Put the user's own classes and arrays back in a stored config, which keeps them only as text or lists."""
    if isinstance(stored, dict) and isinstance(trusted, dict):
        return {key: _with_own_objects(value, trusted.get(key)) for key, value in stored.items()}
    return trusted if plain(trusted) == stored else stored
