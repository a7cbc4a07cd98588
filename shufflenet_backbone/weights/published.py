"""Other projects' ShuffleNet weights, renamed and rewired to compute the same function in ours."""

from collections.abc import Callable

import torch

from ..backbone.shuffle import shuffle_order
from .files import State
from .imagenet import MEAN, STD
from .variants import UNITS, group_count

_STEM = "stages.0.conv"


def convert(state: State, under: str = "") -> State:
    """Return ``state`` under the names of our classifier: ``backbone.*``, then ``head.*`` if it has one.

    The backbone may sit under any prefix that starts with ``under``. With none recognised, the result is empty.
    """
    for prefix, converter in backbones_in(state).items():
        if not prefix.startswith(under):
            continue
        own = {key.removeprefix(prefix): value for key, value in state.items() if key.startswith((prefix, "head."))}
        ours = converter({key: value.float() if value.is_floating_point() else value for key, value in own.items()})
        if converter is _torchvision and is_nanodet(state):  # it takes BGR, with the same means and deviations
            ours[f"backbone.{_STEM}.conv.weight"] = ours[f"backbone.{_STEM}.conv.weight"].flip(1)
        return ours
    return {}


def is_nanodet(state: State) -> bool:
    """Its backbone has torchvision's names, but not its wiring."""
    return any(key.endswith("head.distribution_project.project") for key in state)


def backbones_in(state: State) -> dict[str, Callable[[State], State]]:
    """The prefix of each, and what converts it."""
    found = ((key, marker) for marker in _CONVERTERS for key in state if key.endswith(marker))
    return {key.removesuffix(marker): _CONVERTERS[marker] for key, marker in found}


def _ours(state: State) -> State:
    return {key if key.startswith("head.") else f"backbone.{key}": value for key, value in state.items()}


def _mmpretrain_v1(state: State) -> State:
    names = {"conv1.conv": f"{_STEM}.conv", "conv1.bn": f"{_STEM}.norm", "head.fc": "head.fc"}
    layers = {"g_conv_1x1_compress": "reduce", "depthwise_conv3x3_bn": "depthwise", "g_conv_1x1_expand": "expand"}
    return _with_wiring(_rename(state, names | _in_each_unit("layers.{stage}.{unit}", _conv_modules(layers))))


def _mmpretrain_v2(state: State) -> State:
    layers = {"branch1.0": "shortcut.0", "branch1.1": "shortcut.1"}
    layers |= {"branch2.0": "reduce", "branch2.1": "depthwise", "branch2.2": "expand"}
    names = _conv_modules({"conv1": _STEM, "layers.3": "head.widen"}) | {"head.fc": "head.fc"}
    return _with_wiring(_rename(state, names | _in_each_unit("layers.{stage}.{unit}", _conv_modules(layers))))


def _torchvision(state: State) -> State:
    layers = _conv_norm_pairs("branch1", {0: "shortcut.0", 2: "shortcut.1"})
    layers |= _conv_norm_pairs("branch2", {0: "reduce", 3: "depthwise", 5: "expand"})
    names = _conv_norm_pairs("conv1", {0: _STEM}) | _conv_norm_pairs("conv5", {0: "head.widen"}) | {"fc": "head.fc"}
    return _with_wiring(_rename(state, names | _in_each_unit("stage{stage_from_2}.{unit}", layers)))


def _pytorchcv(state: State) -> State:
    names = _conv_modules({"features.init_block": _STEM}) | {"output": "head.fc"}
    layers: dict[str, str] = {}
    for number, (theirs, ours) in enumerate(dict(compress="reduce", dw="depthwise", expand="expand").items(), 1):
        layers |= {f"{theirs}_conv{number}": f"{ours}.conv", f"{theirs}_bn{number}": f"{ours}.norm"}
    state = _rename(state, names | _in_each_unit("features.stage{stage_from_1}.unit{unit_from_1}", layers))
    groups = group_count(state)
    for key, value in state.items():
        if ".depthwise." in key and value.ndim:  # it shuffles before this layer; we shuffle after
            value = value[shuffle_order(len(value), groups).argsort()]
        # It concatenates the other way round. Reversing every layer's channels swaps the two parts, and
        # maps each group and each shuffle onto itself. Only colours and classes keep their order.
        if key.startswith("head."):
            axes = range(1, value.ndim)
        else:
            axes = range(min(value.ndim, 1 if key.startswith(f"backbone.{_STEM}") else 2))
        state[key] = value.flip(tuple(axes))
    return _with_wiring(state)


def _megvii(state: State) -> State:
    layers = _conv_norm_pairs("branch_main_1", {0: "reduce", 3: "depthwise"}) | _conv_norm_pairs(
        "branch_main_2", {0: "expand"}
    )
    names = _conv_norm_pairs("first_conv", {0: _STEM}) | {"classifier.0": "head.fc"}
    state = _with_wiring(_rename(state, names | _in_each_unit("features.{overall}", layers)), inverse=True)
    if "head.fc.weight" in state:
        state["head.fc.bias"] = torch.zeros(len(state["head.fc.weight"]))
    # It takes raw BGR. From our normalised RGB, raw = (x + mean / std) * std.
    mean, std = torch.tensor([MEAN, STD]).view(2, 3, 1, 1)
    state[f"backbone.{_STEM}.conv.weight"] = state[f"backbone.{_STEM}.conv.weight"].flip(1) * std
    state["backbone.stages.0.input.offset"] = mean / std
    return state


_CONVERTERS = {
    "stages.0.input.offset": _ours,
    "layers.0.0.g_conv_1x1_compress.conv.weight": _mmpretrain_v1,
    "layers.0.0.branch1.0.conv.weight": _mmpretrain_v2,
    "stage2.0.branch1.0.weight": _torchvision,
    "features.stage1.unit1.compress_conv1.weight": lambda state: _pytorchcv(state) if _is_v1(state) else {},
    "features.0.branch_main_1.0.weight": _megvii,
}


def _is_v1(state: State) -> bool:
    return "features.init_block.bn.weight" in state  # pytorchcv's V2 shares the marker


def _with_wiring(state: State, inverse: bool = False) -> State:
    """Add what our files store and others leave to their code."""
    groups = group_count(state)
    state["backbone.stages.0.input.offset"] = torch.zeros(3, 1, 1)
    for unit in UNITS:
        if (filters := state.get(f"backbone.{unit}.depthwise.conv.weight")) is not None:
            shuffle_groups = len(filters) // groups if inverse and groups > 1 else groups
            state[f"backbone.{unit}.shuffle.saved_groups"] = torch.tensor(shuffle_groups)
    return state


def _rename(state: State, modules: dict[str, str]) -> State:
    renamed = {}
    for key, value in state.items():
        module, _, tensor = key.rpartition(".")
        if module in modules:
            renamed[f"{modules[module]}.{tensor}"] = value
    return _ours(renamed)


def _conv_modules(names: dict[str, str]) -> dict[str, str]:
    parts = {"conv": "conv", "bn": "norm"}
    return {f"{theirs}.{a}": f"{ours}.{b}" for theirs, ours in names.items() for a, b in parts.items()}


def _conv_norm_pairs(sequence: str, names: dict[int, str]) -> dict[str, str]:
    """A convolution at each position of an ``nn.Sequential``, and its BatchNorm at the next."""
    parts = list(enumerate(("conv", "norm")))
    return {f"{sequence}.{at + i}": f"{ours}.{part}" for at, ours in names.items() for i, part in parts}


def _in_each_unit(pattern: str, layers: dict[str, str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for overall, ours in enumerate(UNITS):
        stage, unit = map(int, ours.split(".")[1:])
        theirs = pattern.format(
            overall=overall, stage=stage - 1, stage_from_1=stage, stage_from_2=stage + 1, unit=unit,
            unit_from_1=unit + 1,
        )  # fmt: skip
        names |= {f"{theirs}.{layer}": f"{ours}.{name}" for layer, name in layers.items()}
    return names
