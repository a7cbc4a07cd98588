"""NanoDet-Plus's published ncnn files (RangiLyu/nanodet, Apache-2.0), as a checkpoint of ours."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import torch
from mmengine import Config
from torch import Tensor

from ..backbone.layers import FOLDED
from ..compat.config_paths import SHIPPED_CONFIGS
from ..errors import FileError
from . import ncnn_files
from .variants import UNITS

_WIRING = "1f311a0f6064fc8c"  # the digest of the published graph
_CONFIGS = {58: "nanodet_shufflenet_v2_coco.py", 88: "nanodet_shufflenet_v2_x1.5_coco.py"}  # by the first unit's width
_LEVELS = 4
_NORM_EPSILON = 1e-5


def read_nanodet_plus(path: Path) -> dict[str, object]:
    """The weights under our names, with the config and the class names that run them."""
    try:
        graph, weights = ncnn_files.read_pair(path)
        layers = ncnn_files.parse_graph(graph)
        if not ncnn_files.wiring_digest(layers).startswith(_WIRING):
            raise FileError(path, "is an ncnn model, but not NanoDet-Plus as published, which is the only one read")
        state = _state_of(dict(zip(_layer_names(), ncnn_files.convolutions(layers, weights), strict=True)))
        config_file = _CONFIGS[len(state["backbone.stages.1.0.reduce.conv.weight"])]
    except FileError:
        raise
    except (ValueError, LookupError, zipfile.BadZipFile) as error:
        raise FileError(path, f"is damaged, or its .param and .bin do not belong together ({error})") from None
    config = Config.fromfile(SHIPPED_CONFIGS / "detection" / config_file, import_custom_modules=False).to_dict()
    del config["train_dataloader"]  # it was not trained on whatever lies at that path here
    for step in config["test_dataloader"]["dataset"]["pipeline"]:
        if "size" in step:
            step["size"] = (config["image_size"],) * 2
    return dict(state_dict=state, meta=dict(config=config, dataset_meta=dict(classes=_coco_classes())))


def _coco_classes() -> list[str]:
    return Path(__file__).with_name("coco_classes.txt").read_text().splitlines()


def _layer_names() -> Iterator[str]:
    """Ours, in the order of the file's convolutions."""

    def under(module: str, layers: str) -> list[str]:
        return [f"{module}.{layer}" for layer in layers.split()]

    merge = "body.0.primary body.0.cheap body.1.primary body.1.cheap shortcut.0 shortcut.1"
    yield "backbone.stages.0.conv"
    for unit in UNITS:
        yield from under(f"backbone.{unit}", "shortcut.0 shortcut.1 " * unit.endswith(".0") + "reduce depthwise expand")
    yield from under("neck.lateral", "0 1 2") + under("neck.top_down.1", merge) + under("neck.top_down.0", merge)
    for level in range(2):
        yield from under(f"neck.shrink.{level}", "0 1") + under(f"neck.bottom_up.{level}", merge)
    yield from under("neck.extra_from_input", "0 1") + under("neck.extra_from_output", "0 1")
    for level in range(_LEVELS):
        yield from under(f"bbox_head.towers.{level}", "0.0 0.1 1.0 1.1")
        yield str(level)  # its last layer, which is two of ours


def _state_of(convolutions: dict[str, tuple[Tensor, Tensor]]) -> dict[str, Tensor]:
    state = {"backbone.stages.0.input.offset": torch.zeros(3, 1, 1)}
    state |= {f"backbone.{unit}.shuffle.saved_groups": torch.tensor(2) for unit in UNITS}
    classes = len(_coco_classes())
    for level in range(_LEVELS):
        for name, tensor in zip(("weight", "bias"), convolutions.pop(str(level)), strict=True):
            state[f"bbox_head.cls_convs.{level}.{name}"] = tensor[:classes]
            state[f"bbox_head.reg_convs.{level}.{name}"] = tensor[classes:]
    for layer, (weight, bias) in convolutions.items():
        ones = torch.ones_like(bias)
        only_bias = dict(weight=ones, bias=bias, running_mean=0 * ones, running_var=ones - _NORM_EPSILON)
        state |= {f"{layer}.norm.{name}": tensor for name, tensor in only_bias.items()}
        state |= {f"{layer}.conv.weight": weight, f"{layer}.norm.num_batches_tracked": torch.tensor(FOLDED)}
    stem = "backbone.stages.0.conv.conv.weight"
    state[stem] = state[stem].flip(1)  # it takes BGR, with the same means and deviations
    return state
