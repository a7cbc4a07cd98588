"""Refusing a setting that nothing reads, or whose value makes no sense."""

import difflib
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from typing import Any, NoReturn

import torch
from mmengine import Config
from mmengine.registry import DATASETS, METRICS, MODELS, TASK_UTILS, TRANSFORMS

from shufflenet_runtime.tiles.tiling import SMALLEST_WINDOW

from ..compat.config_variables import Variables
from ..errors import InputError
from ..tasks.task import Task
from .parts import LOADERS, leaves

LARGEST_SIDE = 10_000
RUNNER_SETTINGS = frozenset(
    """
    model data_preprocessor train_dataloader val_dataloader test_dataloader train_cfg val_cfg test_cfg val_evaluator
    test_evaluator optim_wrapper param_scheduler auto_scale_lr default_hooks custom_hooks work_dir load_from resume
    launcher env_cfg log_processor log_level visualizer default_scope randomness experiment_name custom_imports compile
    model_wrapper_cfg sync_bn find_unused_parameters activation_checkpointing efficient_conv_bn_eval
    """.split()  # noqa: SIM905
)
OUR_SETTINGS = frozenset(
    "task overridden classes image_size pixel_levels mirror skip_bad ignore amp cuda_graphs fine_tuning".split()  # noqa: SIM905
)

_LOADER = "dataset sampler batch_sampler batch_size num_workers persistent_workers pin_memory drop_last collate_fn"
_SECTIONS = {  # dicts whose readers pass over what they do not know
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
_MEANT = {  # what other trainers call our settings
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


def _number(least: float, most: float = math.inf, kind: Any = int | float) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, kind) and not isinstance(value, bool) and least <= value <= min(most, 1e300)


def _pair(test: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, list | tuple) and len(value) == 2 and all(map(test, value))


_SIDE, _WINDOW = _number(8, LARGEST_SIDE, int), _number(SMALLEST_WINDOW, kind=int)
_RANGES: list[tuple[str, str, Callable[[Any], bool]]] = [
    (
        "score_thr iou_threshold pos_iou_thr neg_iou_thr flip flip_vertical mosaic min_area dropout label_smoothing",
        "from 0 to 1",
        _number(0, 1),
    ),
    ("interval", "a whole number from 1 up, or -1 for never", lambda v: v == -1 or _number(1, kind=int)(v)),
    ("seed", "a whole number from 0 to 4294967295", _number(0, 2**32 - 1, int)),
    ("lr weight_decay backbone_lr_mult known_classes_lr_mult", "a number from 0 up", _number(0)),
    (
        "batch_size base_batch_size max_epochs max_iters val_interval max_per_img nms_pre max_side accumulative_counts",
        "a whole number from 1 up",
        _number(1, kind=int),
    ),
    ("num_workers fitted_anchors", "a whole number from 0 to 1,000", _number(0, 1000, int)),
    (
        "image_size typical_size",
        f"a side, or a width and a height, from 8 to {LARGEST_SIDE:,}",
        lambda v: _SIDE(v) or _pair(_SIDE)(v),
    ),
    ("tile", "False, or a side or two from 32 up", lambda v: v is False or _WINDOW(v) or _pair(_WINDOW)(v)),
    ("input_pixels", "the least and the most", lambda v: _pair(_number(64, LARGEST_SIDE**2))(v) and v[0] <= v[1]),
    ("unlabelled", "'skip' or 'background'", lambda value: value in ("skip", "background")),
    ("training_pixels", "a number from 1 up", _number(1)),
    ("pixel_levels", "the values of black and of white", lambda v: _pair(_number(-1e300))(v) and v[0] < v[1]),
    (
        "mirror skip_bad amp cuda_graphs whole_image balance_classes crowds_are_objects white_is_a_class",
        "True or False",
        lambda value: value in (True, False),
    ),
]
_RANGE_OF = {name: (wanted, test) for names, wanted, test in _RANGES for name in names.split()}
_MAY_BE_NONE = {
    "unlabelled",
    "seed",
    "tile",
    "image_size",
    "pixel_levels",
    "fitted_anchors",
    "input_pixels",
    "training_pixels",
    "mirror",
    "whole_image",
    "crowds_are_objects",
    "white_is_a_class",
}


def known_settings(task: Task) -> frozenset[str]:
    """The top-level ones."""
    return RUNNER_SETTINGS | OUR_SETTINGS | set(task.settings)


def override(config: Config, task: Task, options: Mapping[str, object], variables: Collection[str] = ()) -> None:
    """Merge ``options`` into the config, once each is known to be read. ``variables`` are those that its file uses."""
    before = dict(leaves(config.to_dict()))
    config.overridden = sorted({*config.get("overridden", ()), *options})  # what is fitted to the data leaves these be
    for key, value in options.items():
        if key.partition(".")[0] not in known_settings(task) and key not in variables:
            _refuse(key, known_settings(task), config, task)
        is_section = any(each.startswith(f"{key}.") for each in before)
        if (is_section and not isinstance(value, Mapping | list | tuple | None)) or (
            isinstance(before.get(key), int | float) and isinstance(value, str)
        ):
            raise InputError(f"{key} must be {'a group of settings' if is_section else 'a number'}; got {value!r}")
        try:
            config.merge_from_dict({key: value})
        except (KeyError, TypeError, AssertionError, IndexError):
            _refuse(key, (), config, task)
        check_value(key, value)
        if key not in before and key not in variables:
            _check_key(key, config, task)


def check_file(config: Config, task: Task, variables: Variables) -> None:
    """Stock configs keep variables that nothing reads, so there only the likely mistakes are refused."""
    ours, known = task.sections(config.model) is not None, known_settings(task)
    for name in sorted(name for name in variables.idle - known if not name.startswith("_")):
        misspelt = difflib.get_close_matches(name, known if variables.inherits else known - config.keys(), 1, 0.92)
        if misspelt or (variables.inherits and (ours or (name in _MEANT and name not in variables.read))):
            _refuse(name, known, config, task, f"{config.filename}: ")
    for key, value in leaves({name: config[name] for name in known & config.keys()}) if ours else ():
        _check_key(key, config, task)
        check_value(key, value)


def check_value(key: str, value: object) -> None:
    """Raise if the setting with this dotted key cannot have the value."""
    name = key.rpartition(".")[2]
    if name in _RANGE_OF and not (value is None and name in _MAY_BE_NONE) and not _RANGE_OF[name][1](value):
        raise InputError(f"{key} must be {_RANGE_OF[name][0]}; got {value!r}")


def _check_key(key: str, config: Config, task: Task) -> None:
    sections = {**_SECTIONS, **(task.sections(config.model) or task.stock_sections)}
    path, *names = key.split(".")
    part = config[path]
    for name in names:
        if isinstance(part, Mapping):
            valid = sections[path].split() if path in sections else _arguments_of(part.get("type"))
            is_hook = path == "default_hooks" and "type" in (part.get(name) or ())
            if valid is not None and not is_hook and name not in (*valid, "type", "_scope_"):
                _refuse(f"{path}.{name}", valid, config, task)
        elif not isinstance(part, list | tuple):
            return
        path, part = f"{path}.{name}", part[name if isinstance(part, Mapping) else int(name)]
    if isinstance(config[key.partition(".")[0]], Mapping) and key.partition(".")[0] not in {
        *RUNNER_SETTINGS,
        *sections,
    }:
        _refuse(key, (), config, task)


def _arguments_of(type_name: object) -> list[str] | None:
    """Of one of our classes, or of an optimiser. Others' constructors are left to complain."""
    if not isinstance(type_name, str):
        return None
    registered = (
        registry.module_dict.get(type_name) for registry in (MODELS, DATASETS, TRANSFORMS, METRICS, TASK_UTILS)
    )
    kind = next(filter(None, registered), getattr(torch.optim, type_name, None))
    if not (isinstance(kind, type) and kind.__module__.startswith((__name__.partition(".")[0], "torch.optim"))):
        return None
    names = []
    for base in (base for base in kind.__mro__ if "__init__" in vars(base)):
        parameters = list(inspect.signature(vars(base)["__init__"]).parameters.values())[1:]
        names += [each.name for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
        if not any(each.kind == each.VAR_KEYWORD for each in parameters):
            break
    return names


def _refuse(key: str, siblings: Collection[str], config: Config, task: Task, place: str = "") -> NoReturn:
    parent, _, name = key.rpartition(".")
    if key.partition(".")[0] not in known_settings(task):
        parent = ""
    real = [each for each, _ in leaves({top: config[top] for top in known_settings(task) & config.keys()})]
    real = [each for each in real if not f"{each}.".startswith(f"{key}.")]
    close = [f"{parent}.{each}".lstrip(".") for each in difflib.get_close_matches(name, siblings, 1, 0.7)]
    namesakes = sorted((each for each in real if each.endswith(f".{name}")), key=lambda each: -_likeness(key, each))
    nearest = _MEANT.get(name) or [*close, *namesakes, max(real, key=lambda each: _likeness(key, each))][0]
    raise InputError(f"{place}nothing reads the setting {key!r}; the nearest real one is {nearest}")


def _likeness(first: str, second: str) -> float:
    return difflib.SequenceMatcher(None, first, second).ratio()
