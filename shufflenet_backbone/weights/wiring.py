"""Which activation a file's weights were trained with. The tensors' names and shapes are the same for all."""

from typing import Any

import torch
from torch import nn

from ..backbone.layers import LEAKY_RELU, RELU, LayerConfig, build_activation
from ..errors import InputError
from .files import Checkpoint, State
from .published import is_nanodet
from .recorded import recorded_config
from .variants import UNITS


def recorded_activation(checkpoint: Checkpoint) -> dict[str, Any] | None:
    """The backbone's ``act_cfg``, where the file's config or its origin tells."""
    if is_nanodet(checkpoint["state_dict"]):
        return dict(LEAKY_RELU)
    try:
        backbone = recorded_config(checkpoint)["model"]["backbone"]
        return {key: value for key, value in backbone.get("act_cfg", RELU).items() if key not in ("inplace", "_scope_")}
    except (KeyError, TypeError, AttributeError):
        return None


def is_same_activation(layer: nn.Module, act_cfg: LayerConfig) -> bool:
    """Whether ``act_cfg`` builds a layer of this type and negative slope. False if it builds none."""
    try:
        other = build_activation(act_cfg)
    except (InputError, TypeError):
        return False
    return type(layer) is type(other) and getattr(layer, "negative_slope", 0) == getattr(other, "negative_slope", 0)


def passes_negatives(state: State) -> bool:
    """Whether BatchNorm's statistics show an activation that, unlike ReLU, lets negative values through.

    After a ReLU, a depthwise filter whose weights share a sign gives a mean of that sign. It takes a negative input
    to give the other, and such inputs come from the channels with a negative bias.
    """
    contrary, biases = [], []
    for unit in (f"backbone.{unit}" for unit in UNITS if f"backbone.{unit}.depthwise.norm.running_mean" in state):
        weights, norm = state[f"{unit}.depthwise.conv.weight"].flatten(1), f"{unit}.depthwise.norm"
        one_sign = weights.sum(1).abs() > 0.8 * weights.abs().sum(1)
        means = state[f"{norm}.running_mean"] * weights.sum(1).sign()
        contrary.append((means < -0.05 * (state[f"{norm}.running_var"] + 1e-5).sqrt())[one_sign])
        biases.append(state[f"{unit}.reduce.norm.bias"][one_sign])
    if not contrary:
        return False
    found, negative = torch.cat(contrary).float(), torch.cat(biases) < 0
    return bool(
        found.sum() >= 10 and found[negative].mean() > max(0.2, 5 * found[~negative].mean().nan_to_num().item())
    )
