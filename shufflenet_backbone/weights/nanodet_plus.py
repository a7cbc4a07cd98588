"""Reads NanoDet-Plus's published ncnn files (RangiLyu/nanodet, Apache-2.0) as a checkpoint of ours."""

import zipfile
from pathlib import Path
from typing import Any

import torch
from mmengine import Config
from torch import Tensor

from ..backbone.layers import FOLDED
from ..compat.config_paths import SHIPPED_CONFIGS
from ..errors import FileError
from . import ncnn_files
from .variants import FILTERS, OFFSET, UNITS

_WIRING = "1f311a0f6064fc8c"  # the digest of the published graph
_CONFIGS = {58: "nanodet_shufflenet_v2_coco.py", 88: "nanodet_shufflenet_v2_x1.5_coco.py"}  # by the first unit's width
_LEVELS = 4
_NORM_EPSILON = 1e-5
# These are the layers of a block in the neck that merges two levels.
_MERGE_LAYERS = ("body.0.primary", "body.0.cheap", "body.1.primary", "body.1.cheap", "shortcut.0", "shortcut.1")


def read_nanodet_plus(path: Path) -> dict[str, object]:
    """Return a checkpoint with the weights under our names, and with the config and the class names that run them."""
    try:
        graph, weights = ncnn_files.read_pair(path)
        layers = ncnn_files.parse_graph(graph)
        if not ncnn_files.wiring_digest(layers).startswith(_WIRING):
            raise FileError(path, "is an ncnn model, but not NanoDet-Plus as published, which is the only one read")
        convolutions = dict(zip(_layer_names(), ncnn_files.convolutions(layers, weights), strict=True))
        state = _state_of(convolutions)
        first_width = len(state["backbone.stages.1.0.reduce.conv.weight"])
        config_file = _CONFIGS[first_width]
    except FileError:
        raise
    except (ValueError, LookupError, zipfile.BadZipFile) as error:
        raise FileError(path, f"is damaged, or its .param and .bin do not belong together ({error})") from None
    meta = dict(config=_stored_config(config_file), dataset_meta=dict(classes=_coco_classes()))
    return dict(state_dict=state, meta=meta)


def _stored_config(file_name: str) -> dict[str, Any]:
    """Return a shipped config, as a checkpoint that was trained with it would store it."""
    config = Config.fromfile(SHIPPED_CONFIGS / "detection" / file_name, import_custom_modules=False).to_dict()
    del config["train_dataloader"]  # it was not trained on whatever lies at that path here
    for step in config["test_dataloader"]["dataset"]["pipeline"]:
        if "size" in step:
            step["size"] = (config["image_size"], config["image_size"])
    return config


def _coco_classes() -> list[str]:
    return Path(__file__).with_name("coco_classes.txt").read_text().splitlines()


def _layer_names() -> list[str]:
    """Return our name for each of the file's convolutions, in the file's order."""
    names = ["backbone.stages.0.conv"]

    def add(module: str, *layers: str) -> None:
        names.extend(f"{module}.{layer}" for layer in layers)

    for unit in UNITS:
        if unit.endswith(".0"):
            add(f"backbone.{unit}", "shortcut.0", "shortcut.1")
        add(f"backbone.{unit}", "reduce", "depthwise", "expand")
    add("neck.lateral", "0", "1", "2")
    add("neck.top_down.1", *_MERGE_LAYERS)
    add("neck.top_down.0", *_MERGE_LAYERS)
    for level in range(2):
        add(f"neck.shrink.{level}", "0", "1")
        add(f"neck.bottom_up.{level}", *_MERGE_LAYERS)
    add("neck.extra_from_input", "0", "1")
    add("neck.extra_from_output", "0", "1")
    for level in range(_LEVELS):
        add(f"bbox_head.towers.{level}", "0.0", "0.1", "1.0", "1.1")
        names.append(f"outputs.{level}")  # we have no such layer: _state_of splits it into scores and boxes
    return names


def _state_of(convolutions: dict[str, tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    """Return our detector's state dict, given the weight and the bias for each of ``_layer_names``."""
    state = {OFFSET: torch.zeros(3, 1, 1)}
    for unit in UNITS:
        state[f"backbone.{unit}.shuffle.saved_groups"] = torch.tensor(2)

    class_count = len(_coco_classes())
    for level in range(_LEVELS):
        weight, bias = convolutions.pop(f"outputs.{level}")
        for name, tensor in dict(weight=weight, bias=bias).items():
            state[f"bbox_head.cls_convs.{level}.{name}"] = tensor[:class_count]
            state[f"bbox_head.reg_convs.{level}.{name}"] = tensor[class_count:]

    # The file has folded each BatchNorm into its convolution. Ours are set so that they only add the bias.
    for layer, (weight, bias) in convolutions.items():
        state[f"{layer}.norm.weight"] = torch.ones_like(bias)
        state[f"{layer}.norm.bias"] = bias
        state[f"{layer}.norm.running_mean"] = torch.zeros_like(bias)
        state[f"{layer}.norm.running_var"] = torch.ones_like(bias) - _NORM_EPSILON
        state[f"{layer}.conv.weight"] = weight
        state[f"{layer}.norm.num_batches_tracked"] = torch.tensor(FOLDED)
    state[FILTERS] = state[FILTERS].flip(1)  # it takes BGR, with the same means and deviations
    return state
