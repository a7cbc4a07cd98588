"""Going on with a run just as it began, from the config in its checkpoint."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine import Config

from ..configs.checking import known_settings, override
from ..configs.parts import dicts_in, leaves, steps_in
from ..configs.reading import drop_pretrained, is_shipped, read_config
from ..configs.stored import SAFE_SCOPES, training_data
from ..errors import InputError
from ..tasks.registry import task_of
from ..tasks.task import names
from ..training import checkpoints
from ..weights.files import Checkpoint, plain
from .demo import DEMO_FOLDER
from .request import SETTING_OF_FLAG, Request

# These leave what is learnt alone, so they may change on the way.
_FREE = re.compile(
    r"(default_hooks\.(checkpoint|logger)|env_cfg|log_processor|log_level|visualizer|compile|cuda_graphs|skip_bad"
    r"|(val|test)_dataloader\.batch_size|\w+_dataloader\.(num_workers|persistent_workers|pin_memory))(\..*)?"
)
_NOT_RESTORED = ("overridden", "work_dir", "launcher", "resume", "experiment_name", "custom_imports")

# Text in a checkpoint is data. It is taken only where it can name no code and no file to load.
_TYPE_KEYS = ("type", "constructor", "ema_type")
_TRAINING_TYPES = names(
    """
    InfiniteSampler SGD Adam AdamW OptimWrapper NoDecayOnNormsAndBiases LinearLR CosineAnnealingLR PolyLR MultiStepLR
    ConstantLR LoggerHook CheckpointHook EMAHook QuantisationAwareHook Visualizer LocalVisBackend TensorboardVisBackend
    """
)
_TEXT_KEYS = frozenset(
    """
    task arch layer teacher scaling classes mask_classes data_root ann_file image_dir format split hold_out meta_keys
    save_best rule load_from log_level sync_bn mp_start_method ignore label_format label_column unlabelled
    """.split()  # noqa: SIM905
)


def record_of(request: Request) -> dict[str, object]:
    """Entries for a checkpoint's ``meta``, by which a later request is known to be the same."""
    assert request.config is not None
    config = read_config(request.config)
    shipped = Path(config.filename).stem if is_shipped(config) else None
    written = dict(leaves(plain({key: config[key] for key in known_settings(task_of(config)) & config.keys()})))
    return dict(request=dict(choices=request.choices, shipped=shipped, written=written))


def find_checkpoint(resume: str | bool, work_dir: str | None) -> tuple[Path | None, str | None]:
    """The file to go on from, if there is one; and the work folder that ``resume`` points to, if it does."""
    if not isinstance(resume, str):
        return checkpoints.newest(Path(work_dir)) if work_dir else None, None
    if not (path := Path(resume)).is_dir():
        return path, str(path.parent) if path.with_name("trained_config.py").exists() else None
    if (newest := checkpoints.newest(path)) is None:
        raise InputError(f"{path}: has no checkpoint to resume")
    return newest, resume


def continued_config(request: Request, asked: Config | None, checkpoint: Checkpoint, source: Path) -> Config:
    """The run's own config. ``asked`` is what the request amounts to, which must not conflict with it."""
    stored = checkpoint["meta"].get("config")
    if not ({"optimizer", "format_version"} <= checkpoint.keys() and isinstance(stored, dict)):
        raise InputError(f"{source}: holds no training state to resume; start from it with --load-from")
    stored.setdefault("randomness", {})["seed"] = checkpoint["meta"]["seed"]
    changes = _changes(request, asked, checkpoint["meta"])
    for key, (wanted, actual) in changes.items():
        if not _FREE.fullmatch(SETTING_OF_FLAG.get(key, key)):
            raise InputError(
                f"Cannot resume {source} with {key} as {wanted!r}: the run has {actual!r}. "
                f"To go on as it began, give only --resume {source}. To change it, start a new run with --load-from."
            )

    task, trusted = task_of(stored), asked.to_dict() if asked else {}
    kept = {key: stored[key] for key in known_settings(task).intersection(stored).difference(_NOT_RESTORED)}
    drop_pretrained(kept["model"])
    task.migrate(kept["model"], checkpoint["state_dict"])
    _check_text(kept, trusted, task.safe_types | _TRAINING_TYPES, source)
    config = Config(_with_own_objects(kept, trusted))
    override(config, task, {SETTING_OF_FLAG.get(key, key): wanted for key, (wanted, _) in changes.items()})
    return config


def _changes(request: Request, asked: Config | None, meta: Mapping[str, Any]) -> dict[str, tuple[object, object]]:
    """What the request wants other than as the run has it: each flag or key, with both values."""
    stored, first = meta["config"], meta.get("request", {})
    actual = dict(leaves(stored))
    actual |= {flag: actual.get(key) for flag, key in SETTING_OF_FLAG.items()} | {
        "--amp": bool(actual.get("amp")),
        "--epochs": actual.get("train_cfg.max_epochs"),
        "--teacher": actual.get("model.distillation.teacher"),
        "--auto-scale-lr": actual.get("auto_scale_lr.enable"),
        "--qat": bool(steps_in(stored, "QuantisationAwareHook")),
        "--demo": Path(training_data(meta).get("data_root", "")).name == DEMO_FOLDER,
        "--pretrained": None if first else request.choices.get("--pretrained"),  # which older runs did not keep
    }
    wanted, configured = dict(request.choices), dict(leaves(plain(asked.to_dict()))) if asked else {}
    if asked and first:  # a file may have been edited; a shipped one may only have had its defaults changed
        latest: Any = record_of(request)["request"]
        if not latest["shipped"] or latest["shipped"] != first["shipped"]:
            keys = sorted(key for key in {*latest["written"], *first["written"]} if not key.startswith(_NOT_RESTORED))
            edited = {
                key: latest["written"].get(key)
                for key in keys
                if latest["written"].get(key) != first["written"].get(key)
            }
            wanted = {key: value for key, value in edited.items() if key not in request.settings} | wanted
    elif asked:
        wanted["model.type"] = asked.model.type

    began = {SETTING_OF_FLAG.get(key, key): value for key, value in first.get("choices", {}).items()}
    changes = {}
    for key, value in wanted.items():
        setting = SETTING_OF_FLAG.get(key, key)
        # Other flags may have rescaled a value since it was given, as --epochs does the validation interval.
        rescaled = key in request.choices and key in configured and _same(configured[key], actual.get(key))
        repeated = setting in began and _same(value, began[setting]) and not _FREE.fullmatch(setting)
        if not (_same(value, actual.get(key)) or repeated or rescaled or key in _NOT_RESTORED):
            changes[key] = value, began.get(setting, actual.get(key))
    return changes


def _same(first: object, second: object) -> bool:
    return (list(first) if isinstance(first, tuple) else first) == (
        list(second) if isinstance(second, tuple) else second
    )


def _check_text(
    stored: Mapping[str, object], trusted: Mapping[str, object], types: frozenset[str], source: Path
) -> None:
    def texts(config: object) -> set[tuple[str, str]]:
        return {
            (str(key), text) for part in dicts_in(config) for key, value in part.items() for text in _strings_in(value)
        }

    for key, text in sorted(texts(stored) - texts(plain(trusted))):
        scope = key in ("default_scope", "_scope_") and text in SAFE_SCOPES
        if not (scope or key in _TEXT_KEYS or (key in _TYPE_KEYS and text in types)):
            raise InputError(
                f"{source}: its config has {key}={text!r}, which a checkpoint may not. If you trust it, give the run's "
                "config file, and repeat any --cfg-options that set that"
            )


def _strings_in(value: object) -> list[str]:
    if isinstance(value, list | tuple):
        return [text for item in value for text in _strings_in(item)]
    return [] if isinstance(value, Mapping | int | float | None) else [str(value)]


def _with_own_objects(stored: Any, trusted: Any) -> Any:
    """A checkpoint keeps a config's classes, arrays and the like only as text or lists."""
    if isinstance(stored, dict) and isinstance(trusted, dict):
        return {key: _with_own_objects(value, trusted.get(key)) for key, value in stored.items()}
    return trusted if plain(trusted) == stored else stored
