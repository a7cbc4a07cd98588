"""Finding the data's parts in an MMEngine config."""

from collections.abc import Iterator, Mapping
from typing import Any

from mmengine import Config

LOADERS = ("train_dataloader", "val_dataloader", "test_dataloader")


def dataset_holder(loader: Any) -> Any:
    """The dict whose ``dataset`` is the one that reads files, inside any wrappers such as ``RepeatDataset``."""
    while "dataset" in loader["dataset"]:
        loader = loader["dataset"]
    return loader


def datasets_in(config: Config) -> dict[str, Any]:
    return {name: dataset_holder(config[name])["dataset"] for name in LOADERS if config.get(name)}


def dicts_in(value: Any) -> Iterator[Any]:
    """Every dict at any depth."""
    if isinstance(value, Mapping):
        yield value
        value = list(value.values())
    if isinstance(value, list | tuple):
        for item in value:
            yield from dicts_in(item)


def steps_in(value: Any, *types: str) -> list[Any]:
    """The dicts of these types, at any depth."""
    return [part for part in dicts_in(value) if part.get("type") in types]


def load_upright(step: dict[str, Any]) -> None:
    """Make a stock ``LoadImageFromFile`` step ours."""
    to_float32 = step.get("to_float32", False)
    step.clear()
    step.update(type="LoadUprightImage", to_float32=to_float32)


def replace_dataset(config: Config, loader: str, kind: str, **options: Any) -> Any:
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


def set_class_count(model: Any, count: int) -> None:
    for name, part in model.items():
        if name != "rpn_head":  # it only tells objects from background
            for options in dicts_in(part):
                if "num_classes" in options:
                    options["num_classes"] = count
