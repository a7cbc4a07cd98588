"""Refusing a setting that nothing reads, or whose value makes no sense."""

import difflib
import inspect
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import NoReturn

import torch
from mmengine import Config
from mmengine.registry import DATASETS, METRICS, MODELS, TASK_UTILS, TRANSFORMS

from ..compat.config_variables import Variables
from ..errors import InputError
from .editing import mark_overridden
from .parts import LOADERS, keys_set_by, leaves, words
from .ranges import COUNT, FRACTION, INTERVAL, NOT_NEGATIVE, SEED, SMALL_COUNT, Range
from .settings import Settings

RUNNER_SETTINGS = words(
    """
    model data_preprocessor train_dataloader val_dataloader test_dataloader train_cfg val_cfg test_cfg val_evaluator
    test_evaluator optim_wrapper param_scheduler auto_scale_lr default_hooks custom_hooks work_dir load_from resume
    launcher env_cfg log_processor log_level visualizer default_scope randomness experiment_name custom_imports compile
    model_wrapper_cfg sync_bn find_unused_parameters activation_checkpointing efficient_conv_bn_eval
    """
)
# The ranges of the nested settings that every task has, by the last part of their keys.
_NESTED_RANGES = {
    **dict.fromkeys(words("flip flip_vertical min_area dropout label_smoothing"), FRACTION),
    **dict.fromkeys(words("lr weight_decay backbone_lr_mult known_classes_lr_mult"), NOT_NEGATIVE),
    **dict.fromkeys(words("batch_size base_batch_size max_epochs max_iters val_interval accumulative_counts"), COUNT),
    "max_side": COUNT,
    "interval": INTERVAL,
    "num_workers": SMALL_COUNT,
}
_LOADER = "dataset sampler batch_sampler batch_size num_workers persistent_workers pin_memory drop_last collate_fn"
# The keys that are read in MMEngine's untyped dicts, whose readers pass over any others in silence.
_SECTIONS = {
    "train_cfg": "by_epoch max_epochs max_iters val_begin val_interval dynamic_intervals",
    "optim_wrapper.paramwise_cfg": "custom_keys bypass_duplicate bias_lr_mult bias_decay_mult norm_decay_mult "
    "dwconv_decay_mult flat_decay_mult dcn_offset_lr_mult decay_rate decay_type num_layers",
    "val_cfg": "fp16",
    "test_cfg": "fp16",
    "auto_scale_lr": "enable base_batch_size power",
    "randomness": "seed diff_rank_seed deterministic",
    "env_cfg": "cudnn_benchmark mp_cfg dist_cfg resource_limit",
    "env_cfg.mp_cfg": "mp_start_method opencv_num_threads",
    "default_hooks": "runtime_info timer sampler_seed logger param_scheduler checkpoint visualization",
    "default_hooks.checkpoint": "interval by_epoch max_keep_ckpts save_best rule greater_keys less_keys save_last",
    "optim_wrapper": "optimizer constructor paramwise_cfg backbone_lr_mult clip_grad accumulative_counts loss_scale "
    "dtype",
    "fine_tuning": "backbone_lr_mult frozen_stages known_classes_lr_mult",
    **dict.fromkeys(LOADERS, f"{_LOADER} worker_init_fn prefetch_factor timeout multiprocessing_context"),
}
# What a user means by the names that other trainers have for our settings.
_MEANT = {
    **dict.fromkeys(("lr", "lr0", "learning_rate"), "--lr, which sets optim_wrapper.optimizer.lr"),
    **dict.fromkeys(("batch", "batch_size", "batchsize"), "--batch-size, which sets train_dataloader.batch_size"),
    **dict.fromkeys(("imgsz", "img_size", "imagesize"), "--image-size, which sets image_size"),
    **dict.fromkeys(("epochs", "num_epochs", "max_epochs"), "--epochs, which sets train_cfg.max_epochs"),
    **dict.fromkeys(("conf", "score_threshold"), "model.test_cfg.score_thr, or --score-threshold"),
    **dict.fromkeys(("workers", "num_workers"), "train_dataloader.num_workers"),
    **dict.fromkeys(("flip", "fliplr"), "mirror"),
    "seed": "--seed, which sets randomness.seed",
    "data_root": "--data-root",
}


@dataclass(frozen=True)
class Vocabulary:
    """The keys that a config may have, given its task and its model.

    Args:
        settings: The task's record, which declares its top-level settings.
        sections: The keys that are read in each of the model's untyped dicts, by the dict's dotted key.
        ranges: The ranges of the task's own nested settings, by the last part of their keys.
        is_strict: Whether every key of the file is checked. A stock config keeps many that nothing reads.
    """

    settings: type[Settings] = Settings
    sections: Mapping[str, str] = field(default_factory=dict)
    ranges: Mapping[str, Range] = field(default_factory=dict)
    is_strict: bool = True

    @property
    def top_level(self) -> frozenset[str]:
        """The names of all the top-level settings, MMEngine's included."""
        return RUNNER_SETTINGS | {"task", "overridden", *self.settings.declarations()}

    def check_value(self, key: str, value: object) -> None:
        """Raise if the setting with this dotted key cannot have the value."""
        name = key.rpartition(".")[2]
        declarations = self.settings.declarations()
        ranges = {**_NESTED_RANGES, **self.ranges}
        if name in declarations and value is not None:
            declarations[name].range.check(key, value)
        elif name == "seed" and value is not None:
            SEED.check(key, value)
        elif name in ranges:
            ranges[name].check(key, value)


def override(
    config: Config, vocabulary: Vocabulary, overrides: Mapping[str, object], variables: Collection[str] = ()
) -> None:
    """Merge overrides into a config that is being read, and refuse any that nothing reads.

    Args:
        overrides: The values, by their dotted keys.
        variables: The names that the config's file reads itself, which may be overridden too.
    """
    before = dict(leaves(config.to_dict()))
    mark_overridden(config, *keys_set_by(overrides))
    for key, value in overrides.items():
        if key.partition(".")[0] not in vocabulary.top_level and key not in variables:
            _refuse(key, vocabulary.top_level, config, vocabulary)
        _check_kind(key, value, before)
        try:
            config.merge_from_dict({key: value})
        except (KeyError, TypeError, AssertionError, IndexError):
            _refuse(key, (), config, vocabulary)
        vocabulary.check_value(key, value)
        if key not in before and key not in variables:
            _check_key(key, config, vocabulary)


def check_file(config: Config, vocabulary: Vocabulary, variables: Variables) -> None:
    """Raise if a config file sets something that nothing reads. In a stock config, only likely mistakes are refused."""
    known = vocabulary.top_level
    for name in sorted(variables.idle - known):
        if not name.startswith("_") and _is_a_mistake(name, config, vocabulary, variables):
            _refuse(name, known, config, vocabulary, place=f"{config.filename}: ")
    if vocabulary.is_strict:
        for key, value in leaves({name: config[name] for name in known & config.keys()}):
            _check_key(key, config, vocabulary)
            vocabulary.check_value(key, value)


def arguments_of(kind: type) -> list[str]:
    """Return the names of a constructor's arguments, with those that it passes on to its base classes."""
    names = []
    for base in kind.__mro__:
        if "__init__" not in vars(base):
            continue
        _, *parameters = inspect.signature(vars(base)["__init__"]).parameters.values()
        variadic = inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL
        names += [parameter.name for parameter in parameters if parameter.kind not in variadic]
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
            break
    return names


def _is_a_mistake(name: str, config: Config, vocabulary: Vocabulary, variables: Variables) -> bool:
    """Return whether a variable that its own file never reads was meant to be a setting."""
    if not variables.inherits:
        unset = vocabulary.top_level - config.keys()
        return bool(difflib.get_close_matches(name, unset, 1, 0.92))
    is_misspelt = bool(difflib.get_close_matches(name, vocabulary.top_level, 1, 0.92))
    is_another_trainers = name in _MEANT and name not in variables.read
    return vocabulary.is_strict or is_misspelt or is_another_trainers


def _check_kind(key: str, value: object, before: Mapping[str, object]) -> None:
    """Raise if an override puts a plain value in place of a group of settings, or text in place of a number."""
    is_a_group = any(other.startswith(f"{key}.") for other in before)
    if is_a_group and not isinstance(value, Mapping | list | tuple | None):
        raise InputError(f"{key} must be a group of settings; got {value!r}")
    if isinstance(before.get(key), int | float) and isinstance(value, str):
        raise InputError(f"{key} must be a number; got {value!r}")


def _check_key(key: str, config: Config, vocabulary: Vocabulary) -> None:
    """Walk down a dotted key, and raise at the first part of it that nothing reads."""
    sections = {**_SECTIONS, **vocabulary.sections}
    top, *names = key.split(".")
    path = top
    part = config[top]
    for name in names:
        if isinstance(part, Mapping):
            valid = sections[path].split() if path in sections else _arguments_of_type(part.get("type"))
            is_a_further_hook = path == "default_hooks" and "type" in (part.get(name) or ())
            if valid is not None and not is_a_further_hook and name not in (*valid, "type", "_scope_"):
                _refuse(f"{path}.{name}", valid, config, vocabulary)
            part = part[name]
        elif isinstance(part, list | tuple):
            part = part[int(name)]
        else:
            return
        path = f"{path}.{name}"
    if isinstance(config[top], Mapping) and top not in RUNNER_SETTINGS and top not in sections:
        _refuse(key, (), config, vocabulary)


def _arguments_of_type(type_name: object) -> list[str] | None:
    """Return the arguments of one of our classes or of an optimiser. Other classes complain by themselves."""
    if not isinstance(type_name, str):
        return None
    registries = MODELS, DATASETS, TRANSFORMS, METRICS, TASK_UTILS
    registered = [registry.module_dict[type_name] for registry in registries if type_name in registry.module_dict]
    kind = registered[0] if registered else getattr(torch.optim, type_name, None)
    if isinstance(kind, type) and kind.__module__.startswith(("shufflenet_backbone", "torch.optim")):
        return arguments_of(kind)
    return None


def _refuse(key: str, siblings: Collection[str], config: Config, vocabulary: Vocabulary, place: str = "") -> NoReturn:
    internal = {"overridden"}  # which only our own code sets, so it is never suggested
    nearest = _nearest_setting(key, set(siblings) - internal, config, vocabulary.top_level - internal)
    raise InputError(f"{place}nothing reads the setting {key!r}; the nearest real one is {nearest}")


def _nearest_setting(key: str, siblings: Collection[str], config: Config, top_level: frozenset[str]) -> str:
    """Guess what a key was meant to be. ``siblings`` are the names that would have been read in its place."""
    parent, _, name = key.rpartition(".")
    if name in _MEANT:
        return _MEANT[name]
    if key.partition(".")[0] not in top_level:
        parent = ""
    close_siblings = difflib.get_close_matches(name, siblings, n=1, cutoff=0.7)
    if close_siblings:
        return f"{parent}.{close_siblings[0]}".lstrip(".")
    known_part = {top: config[top] for top in top_level & config.keys()}
    real_keys = [real for real, _ in leaves(known_part) if not f"{real}.".startswith(f"{key}.")]
    namesakes = [real for real in real_keys if real.endswith(f".{name}")]
    return max(namesakes or real_keys, key=lambda real: difflib.SequenceMatcher(None, key, real).ratio())
