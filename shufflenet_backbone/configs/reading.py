"""Configs from files, which are code and trusted."""

import difflib
from collections.abc import Mapping
from pathlib import Path

from mmengine import Config, ConfigDict
from mmengine.config.utils import ConfigParsingError

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.resizing import RESIZINGS, FixedSize
from shufflenet_runtime.tiles.tiling import Tiling

from ..compat.config_paths import SHIPPED_CONFIGS
from ..compat.config_variables import overriding
from ..errors import InputError
from ..tasks.registry import task_of
from ..tasks.task import StoredConfig, Task
from ..weights.files import Checkpoint
from ..weights.variants import pruned_bottlenecks
from .checking import RUNNER_SETTINGS, check_file, override
from .parts import datasets_in, dicts_in, steps_in

FIXED_SIZE_STEPS = tuple(name for name, kind in RESIZINGS.items() if issubclass(kind, FixedSize))
_DATA_SETTINGS = {  # each with the data set's name for it
    **{
        name: name
        for name in ("skip_bad", "ignore", "label_column", "crowds_are_objects", "white_is_a_class", "unlabelled")
    },
    "label_format": "format",
}


def shipped_configs() -> dict[str, Path]:
    """The files of the configs that come with the package, by name."""
    return {path.stem: path for path in sorted(SHIPPED_CONFIGS.glob("[!_]*/*.py"))}


def is_shipped(config: Config) -> bool:
    """Whether the config was read from a file that comes with the package."""
    return Path(config.filename).resolve().is_relative_to(SHIPPED_CONFIGS.resolve())


def read_config(name: str, options: Mapping[str, object] | None = None) -> Config:
    """Read a config file, or a shipped config by its name. ``options`` override settings by their dotted keys."""
    path, shipped, options = Path(name), shipped_configs(), dict(options or {})
    if not path.is_file():
        stem = path.name.removesuffix(".py")
        if stem in shipped and name != stem:  # a path means that file, which may be an edited copy
            raise InputError(f"{name}: no such file. For the shipped config, give only its name: {stem}")
        if stem not in shipped:
            nearest = ", ".join(difflib.get_close_matches(stem, shipped, 3, 0))
            raise InputError(f"{name}: no such config. The nearest shipped ones are {nearest}")
        path = shipped[stem]
    try:
        with overriding({key: options[key] for key in options.keys() - RUNNER_SETTINGS}) as variables:
            config = Config.fromfile(path)
    except (
        SyntaxError,
        NameError,
        TypeError,
        ValueError,
        LookupError,
        AttributeError,
        OSError,
        RecursionError,
        ConfigParsingError,
    ) as error:
        raise InputError(f"{path}: cannot be read as a config: {error}") from None
    if not isinstance(config.get("model"), dict):
        raise InputError(f"{path}: has no `model`")
    variables.add_inherited(config.text)
    task = task_of(config)
    check_file(config, task, variables)
    override(config, task, options, variables.read & config.keys())
    _check_steps_for(options.keys() - variables.read, config, task)
    if (classes := config.get("classes")) is not None:
        config.classes = [str(each) for each in (classes if isinstance(classes, list | tuple) else [classes])]
    return config


def _check_steps_for(settings: set[str], config: Config, task: Task) -> None:
    """Stock pipelines and models have settings of their own for these."""
    needed = dict(image_size=FIXED_SIZE_STEPS + task.augmenting_steps, mirror=task.augmenting_steps, **task.settings)
    for setting, readers in needed.items():
        if readers and setting in settings and not steps_in([config.model, datasets_in(config)], *readers):
            raise InputError(
                f"nothing in {config.filename} reads the setting {setting!r}; it is for {', '.join(readers)}"
            )


def follow_settings(config: Config, task: Task, trained_as: StoredConfig | None = None) -> None:
    """Carry the top-level settings into the pipelines, which an inheriting config could only rewrite whole.

    ``trained_as`` is the config that the weights were trained with, if they are not about to be trained.
    """
    datasets = datasets_in(config)
    if size := config.get("image_size"):
        for step in steps_in(datasets, *FIXED_SIZE_STEPS, *task.augmenting_steps):
            step["size"] = tuple(Size.of_setting(size))
    if (mirror := config.get("mirror")) is not None:
        for step in steps_in(datasets, *task.augmenting_steps):
            step["flip"] = 0.5 * mirror
    if levels := config.get("pixel_levels"):
        for step in steps_in([datasets, config.get("custom_hooks")], "LoadUprightImage"):
            step["levels"] = tuple(levels)
    if tile := config.get("tile"):
        score_in_tiles(config, Tiling(Size.of_setting(tile), with_whole=False))
    for dataset in steps_in(datasets, task.dataset.__name__):
        dataset.update({name: config[key] for key, name in _DATA_SETTINGS.items() if config.get(key) is not None})
    task.follow_settings(config, trained_as)


def score_in_tiles(config: Config, tiling: Tiling | None) -> None:
    """Make validation and testing use this tiling, or none."""
    for loader, dataset in datasets_in(config).items():
        if loader == "train_dataloader":
            continue
        *steps, pack = (step for step in dataset["pipeline"] if step["type"] != "Tiles")
        if tiling:
            loading = sum(step["type"].startswith("Load") for step in steps)
            steps.insert(loading, dict(type="Tiles", window=tuple(tiling.window), with_whole=tiling.with_whole))
            pack["meta_keys"] = tuple(dict.fromkeys([*pack.get("meta_keys", ("img_path", "ori_shape")), "tiled"]))
            config[loader].batch_size = 1
        dataset["pipeline"] = [*steps, pack]


def drop_pretrained(model: Mapping[str, object]) -> None:
    """A whole checkpoint is about to be loaded, so the files it once started from need not exist."""
    for part in dicts_in(model):
        part.pop("pretrained", None)
        if steps_in(part.get("init_cfg"), "Pretrained"):
            del part["init_cfg"]


def fit_to_checkpoint(model: ConfigDict, checkpoint: Checkpoint) -> None:
    """Prepare a trusted config's model for loading all of a checkpoint, which may have been pruned."""
    drop_pretrained(model)
    if bottlenecks := pruned_bottlenecks(checkpoint["state_dict"]):
        model["backbone"]["bottlenecks"] = bottlenecks
