"""The edits that tasks make to a config, as they adopt a stock one or apply their settings."""

from collections.abc import Mapping
from typing import Any

from mmengine import Config, ConfigDict

from shufflenet_runtime.tiles.tiling import Tiling

from .parts import dataset_holder, datasets_in, dicts_in, steps_in


def load_upright(step: dict[str, Any]) -> None:
    """Turn a stock ``LoadImageFromFile`` step into ours, which reads images as ``predict`` does."""
    to_float32 = step.get("to_float32", False)
    step.clear()
    step.update(type="LoadUprightImage", to_float32=to_float32)


def replace_dataset(config: Config, loader: str, kind: str, **arguments: object) -> ConfigDict:
    """Put one of our data sets in place of a stock one, keeping its pipeline and its class list, and return it."""
    holder = dataset_holder(config[loader])
    stock = holder["dataset"]
    for step in steps_in(stock, "LoadImageFromFile"):
        load_upright(step)
    classes = (stock.get("metainfo") or {}).get("classes")
    if classes:
        config.setdefault("classes", [classes] if isinstance(classes, str) else list(classes))
    holder["dataset"] = dict(
        type=kind,
        data_root=stock.get("data_root") or ".",
        split="train" if loader == "train_dataloader" else "val",
        pipeline=stock.get("pipeline", []),
        **arguments,
    )
    return holder["dataset"]


def set_class_count(model: ConfigDict, count: int) -> None:
    """Set ``num_classes`` wherever a part of the model's config has it, except in a region proposal head."""
    for name, part in model.items():
        if name == "rpn_head":  # it only tells objects from background
            continue
        for arguments in dicts_in(part):
            if "num_classes" in arguments:
                arguments["num_classes"] = count


def drop_pretrained(model: Mapping[str, object]) -> None:
    """Remove the files that a model's parts start from. With a whole checkpoint to load, those need not exist."""
    for part in dicts_in(model):
        part.pop("pretrained", None)
        if steps_in(part.get("init_cfg"), "Pretrained"):
            del part["init_cfg"]


def score_in_tiles(config: Config, tiling: Tiling | None) -> None:
    """Make validation and testing use this tiling, or take images whole if it is None."""
    for loader, dataset in datasets_in(config).items():
        if loader == "train_dataloader":
            continue
        *steps, packing = [step for step in dataset["pipeline"] if step["type"] != "Tiles"]
        if tiling:
            loading_steps = sum(step["type"].startswith("Load") for step in steps)
            steps.insert(loading_steps, dict(type="Tiles", window=tuple(tiling.window), with_whole=tiling.with_whole))
            meta_keys = packing.get("meta_keys", ("img_path", "ori_shape"))
            packing["meta_keys"] = tuple(dict.fromkeys([*meta_keys, "tiled"]))
            config[loader].batch_size = 1
        dataset["pipeline"] = [*steps, packing]


def mark_overridden(config: Config, *keys: str) -> None:
    """Record that the settings with these dotted keys are final, so that no decision changes them."""
    config.overridden = sorted({*config.get("overridden", ()), *keys})
