"""Finding and changing the parts of an MMEngine config."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from mmengine import Config, ConfigDict

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def dataset_holder(loader: dict[str, Any]) -> dict[str, Any]:
    """The dict whose ``dataset`` is the one that reads files, inside any wrappers such as ``RepeatDataset``."""
    while "dataset" in loader["dataset"]:
        loader = loader["dataset"]
    return loader


def datasets_in(config: Config) -> dict[str, ConfigDict]:
    """The options of each loader's innermost data set, by the loader's name. Changing them changes the config."""
    return {name: dataset_holder(config[name])["dataset"] for name in LOADERS if "dataset" in (config.get(name) or ())}


def dicts_in(value: object) -> Iterator[Any]:
    """Every dict at any depth."""
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)


def steps_in(value: object, *types: str) -> list[Any]:
    """The dicts of these types, at any depth."""
    return [part for part in dicts_in(value) if part.get("type") in types]


def load_upright(step: dict[str, Any]) -> None:
    """Make a stock ``LoadImageFromFile`` step ours."""
    to_float32 = step.get("to_float32", False)
    step.clear()
    step.update(type="LoadUprightImage", to_float32=to_float32)


def replace_dataset(config: Config, loader: str, kind: str, **options: object) -> ConfigDict:
    """Put one of our data sets in place of a stock one, keeping its pipeline and class list."""
    holder = dataset_holder(config[loader])
    stock = holder["dataset"]
    for step in steps_in(stock, "LoadImageFromFile"):
        load_upright(step)
    if classes := (stock.get("metainfo") or {}).get("classes"):
        config.setdefault("classes", [classes] if isinstance(classes, str) else list(classes))
    holder["dataset"] = dict(
        type=kind,
        data_root=stock.get("data_root") or ".",
        split="train" if loader == "train_dataloader" else "val",
        pipeline=stock.get("pipeline", []),
        **options,
    )
    return holder["dataset"]


def set_class_count(model: ConfigDict, count: int) -> None:
    """Set ``num_classes`` wherever a part of the model's config has it, except in a region proposal head."""
    for name, part in model.items():
        if name != "rpn_head":  # it only tells objects from background
            for options in dicts_in(part):
                if "num_classes" in options:
                    options["num_classes"] = count


def leaves(value: object, path: str = "") -> Iterator[tuple[str, Any]]:
    """Every setting by its dotted key. A list is a setting, unless it holds dicts."""
    if isinstance(value, list | tuple) and any(isinstance(item, Mapping) for item in value):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from leaves(item, f"{path}.{key}".lstrip("."))
    else:
        yield path, value


def unsafe_part(value: object, safe_types: Collection[str]) -> str | None:
    """What in a stored value could run code or open a file, in words."""
    if isinstance(value, dict):
        if "type" in value and str(value["type"]) not in safe_types:
            return f"the type {value['type']!r}"
        if isinstance(value.get("class_weight"), str):  # MMSeg would unpickle that path
            return "a file to load"
        value = list(value.values())
    elif not isinstance(value, list | tuple):
        return None if isinstance(value, str | int | float | None) else f"a {type(value).__name__}"
    elif len(value) == 2 and value[0] in ("type", "_scope_"):  # dict() would make a config of such pairs
        return "a setting written as a pair"
    return next(filter(None, (unsafe_part(item, safe_types) for item in value)), None)
