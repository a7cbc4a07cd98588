"""Renames and rewires other projects' ShuffleNet weights, so that they compute the same function in our network.

Each converter builds a table from the publisher's module names to ours, and renames the tensors by it.
"""

from collections.abc import Callable

import torch

from ..backbone.shuffle import shuffle_order
from .files import State
from .imagenet import MEAN, STD
from .variants import FILTERS, OFFSET, UNITS, group_count

Converter = Callable[[State], State]
Names = dict[str, str]  # from a publisher's name for a module to ours

_STEM = "stages.0.conv"


def convert(state: State, under: str = "") -> State:
    """Return ``state`` under the names of our classifier: ``backbone.*``, then ``head.*`` if it has one.

    The backbone may sit under any prefix that starts with ``under``. If none is recognised, the result is empty.
    """
    for prefix, converter in backbones_in(state).items():
        if not prefix.startswith(under):
            continue
        converted = converter(_backbone_and_head(state, prefix))
        if converter is _torchvision and is_nanodet(state):  # it takes BGR, with the same means and deviations
            converted[FILTERS] = converted[FILTERS].flip(1)
        return converted
    return {}


def is_nanodet(state: State) -> bool:
    """Return whether the file is NanoDet's, whose backbone has torchvision's names but not its wiring."""
    return any(key.endswith("head.distribution_project.project") for key in state)


def backbones_in(state: State) -> dict[str, Converter]:
    """Return the prefix of each backbone in the file, with the function that converts it."""
    backbones = {}
    for marker, converter in _CONVERTERS.items():
        for key in state:
            if key.endswith(marker):
                backbones[key.removesuffix(marker)] = converter
    return backbones


def _backbone_and_head(state: State, prefix: str) -> State:
    """Return the backbone's tensors without their prefix, and the head's. Floats become FP32."""
    selected = {}
    for key, tensor in state.items():
        if key.startswith((prefix, "head.")):
            selected[key.removeprefix(prefix)] = tensor.float() if tensor.is_floating_point() else tensor
    return selected


def _ours(state: State) -> State:
    return {key if key.startswith("head.") else f"backbone.{key}": tensor for key, tensor in state.items()}


def _mmpretrain_v1(state: State) -> State:
    layers = {"g_conv_1x1_compress": "reduce", "depthwise_conv3x3_bn": "depthwise", "g_conv_1x1_expand": "expand"}
    names = _conv_modules({"conv1": _STEM})
    names |= _in_each_unit("layers.{stage}.{unit}", _conv_modules(layers))
    names["head.fc"] = "head.fc"
    return _with_wiring(_rename(state, names))


def _mmpretrain_v2(state: State) -> State:
    layers = {
        "branch1.0": "shortcut.0",
        "branch1.1": "shortcut.1",
        "branch2.0": "reduce",
        "branch2.1": "depthwise",
        "branch2.2": "expand",
    }
    names = _conv_modules({"conv1": _STEM, "layers.3": "head.widen"})
    names |= _in_each_unit("layers.{stage}.{unit}", _conv_modules(layers))
    names["head.fc"] = "head.fc"
    return _with_wiring(_rename(state, names))


def _torchvision(state: State) -> State:
    layers = _conv_norm_pairs("branch1", {0: "shortcut.0", 2: "shortcut.1"})
    layers |= _conv_norm_pairs("branch2", {0: "reduce", 3: "depthwise", 5: "expand"})
    names = _conv_norm_pairs("conv1", {0: _STEM})
    names |= _in_each_unit("stage{stage_from_2}.{unit}", layers)
    names |= _conv_norm_pairs("conv5", {0: "head.widen"})
    names["fc"] = "head.fc"
    return _with_wiring(_rename(state, names))


def _pytorchcv(state: State) -> State:
    if "features.init_block.bn.weight" not in state:  # it is pytorchcv's V2, which has the same marker as its V1
        return {}
    layers = {
        "compress_conv1": "reduce.conv",
        "compress_bn1": "reduce.norm",
        "dw_conv2": "depthwise.conv",
        "dw_bn2": "depthwise.norm",
        "expand_conv3": "expand.conv",
        "expand_bn3": "expand.norm",
    }
    names = _conv_modules({"features.init_block": _STEM})
    names |= _in_each_unit("features.stage{stage_from_1}.unit{unit_from_1}", layers)
    names["output"] = "head.fc"
    state = _rename(state, names)

    groups = group_count(state)
    for key, tensor in state.items():
        if ".depthwise." in key and tensor.ndim > 0:  # it shuffles before this layer, and we shuffle after
            tensor = tensor[shuffle_order(len(tensor), groups).argsort()]
        # It concatenates the other way round. Reversing every layer's channels swaps the two parts, and
        # maps each group and each shuffle onto itself.
        state[key] = tensor.flip(_channel_axes(key, tensor.ndim))
    return _with_wiring(state)


def _channel_axes(key: str, ndim: int) -> tuple[int, ...]:
    """Return the axes of a tensor that run over the network's inner channels, and not over colours or classes."""
    axes = tuple(range(ndim))
    if key.startswith("head."):
        return axes[1:]
    if key.startswith(f"backbone.{_STEM}"):
        return axes[:1]
    return axes[:2]


def _megvii(state: State) -> State:
    layers = _conv_norm_pairs("branch_main_1", {0: "reduce", 3: "depthwise"})
    layers |= _conv_norm_pairs("branch_main_2", {0: "expand"})
    names = _conv_norm_pairs("first_conv", {0: _STEM})
    names |= _in_each_unit("features.{overall}", layers)
    names["classifier.0"] = "head.fc"
    state = _with_wiring(_rename(state, names), inverse_shuffle=True)
    if "head.fc.weight" in state:
        state["head.fc.bias"] = torch.zeros(len(state["head.fc.weight"]))

    # It takes raw BGR. From our normalised RGB, raw = (x + mean / std) * std.
    mean = torch.tensor(MEAN).view(3, 1, 1)
    std = torch.tensor(STD).view(3, 1, 1)
    state[FILTERS] = state[FILTERS].flip(1) * std
    state[OFFSET] = mean / std
    return state


# Each publisher is recognised by a marker: the end of the name of a tensor that only its backbone has.
_CONVERTERS: dict[str, Converter] = {
    "stages.0.input.offset": _ours,
    "layers.0.0.g_conv_1x1_compress.conv.weight": _mmpretrain_v1,
    "layers.0.0.branch1.0.conv.weight": _mmpretrain_v2,
    "stage2.0.branch1.0.weight": _torchvision,
    "features.stage1.unit1.compress_conv1.weight": _pytorchcv,
    "features.0.branch_main_1.0.weight": _megvii,
}


def _with_wiring(state: State, inverse_shuffle: bool = False) -> State:
    """Add the input's offset and the shuffles' group counts, which our files store and others leave to their code."""
    groups = group_count(state)
    state[OFFSET] = torch.zeros(3, 1, 1)
    for unit in UNITS:
        filters = state.get(f"backbone.{unit}.depthwise.conv.weight")
        if filters is not None:
            shuffle_groups = len(filters) // groups if inverse_shuffle and groups > 1 else groups
            state[f"backbone.{unit}.shuffle.saved_groups"] = torch.tensor(shuffle_groups)
    return state


def _rename(state: State, names: Names) -> State:
    """Return the tensors of the modules in ``names``, under our names. The other tensors are dropped."""
    renamed = {}
    for key, tensor in state.items():
        module, _, tensor_name = key.rpartition(".")
        if module in names:
            renamed[f"{names[module]}.{tensor_name}"] = tensor
    return _ours(renamed)


def _conv_modules(layers: Names) -> Names:
    """Return the names for layers that keep their two parts as ``conv`` and ``bn``."""
    names = {}
    for theirs, ours in layers.items():
        names[f"{theirs}.conv"] = f"{ours}.conv"
        names[f"{theirs}.bn"] = f"{ours}.norm"
    return names


def _conv_norm_pairs(sequence: str, layers: dict[int, str]) -> Names:
    """Return the names for an ``nn.Sequential`` with a convolution at each of these positions, then its BatchNorm."""
    names = {}
    for position, ours in layers.items():
        names[f"{sequence}.{position}"] = f"{ours}.conv"
        names[f"{sequence}.{position + 1}"] = f"{ours}.norm"
    return names


def _in_each_unit(pattern: str, layers: Names) -> Names:
    """Return the names for these layers in every unit. ``pattern`` is how the publisher names a unit."""
    names = {}
    for overall, our_unit in enumerate(UNITS):
        stage, unit = map(int, our_unit.split(".")[1:])
        their_unit = pattern.format(
            overall=overall,
            stage=stage - 1,
            stage_from_1=stage,
            stage_from_2=stage + 1,
            unit=unit,
            unit_from_1=unit + 1,
        )
        for theirs, ours in layers.items():
            names[f"{their_unit}.{theirs}"] = f"{our_unit}.{ours}"
    return names
