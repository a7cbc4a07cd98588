"""Finding the parts of an MMEngine config."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmengine import Config, ConfigDict

from shufflenet_runtime.images.resizing import RESIZINGS, FixedSize

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")
FIXED_SIZE_STEPS = tuple(name for name, kind in RESIZINGS.items() if issubclass(kind, FixedSize))


def words(text: str) -> frozenset[str]:
    """Split a list of names that is too long to quote one by one."""
    return frozenset(text.split())


def dataset_holder(loader: dict[str, Any]) -> dict[str, Any]:
    """Return the dict whose ``dataset`` is the one that reads files, inside any wrappers such as ``RepeatDataset``."""
    while "dataset" in loader["dataset"]:
        loader = loader["dataset"]
    return loader


def datasets_in(config: Config) -> dict[str, ConfigDict]:
    """Return each loader's innermost data set, by the loader's name. Changing one changes the config."""
    datasets = {}
    for name in LOADERS:
        loader = config.get(name) or {}
        if "dataset" in loader:
            datasets[name] = dataset_holder(loader)["dataset"]
    return datasets


def dicts_in(value: object) -> Iterator[Any]:
    """Yield every dict in the value, at any depth."""
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)


def steps_in(value: object, *types: str) -> list[Any]:
    """Return the dicts in the value whose ``type`` is one of these, at any depth."""
    return [part for part in dicts_in(value) if part.get("type") in types]


def leaves(value: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every setting with its dotted key. A list counts as one setting, unless it holds dicts."""
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}".lstrip("."))
    else:
        yield path, value


def keys_set_by(overrides: Mapping[str, object]) -> tuple[str, ...]:
    """Return the dotted keys that some overrides set. One whose value is a dict also sets each key in that."""
    return tuple(sorted({*overrides, *dict(leaves(overrides))}))


def fixed_sizes_in(loader: object) -> list[tuple[int, ...]]:
    """Return the width and the height of each of a loader's steps that resize to a fixed size."""
    return [tuple(step["size"]) for step in steps_in(loader, *FIXED_SIZE_STEPS)]


def checkpoint_hook_in(config: Config) -> Mapping[str, Any]:
    """Return the settings of the config's ``CheckpointHook``, which are empty if it has none."""
    return config.get("default_hooks", {}).get("checkpoint") or {}
