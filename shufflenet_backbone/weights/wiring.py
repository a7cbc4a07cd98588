"""Works out which activation a file's weights were trained with, which their names and shapes do not show."""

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
    """Return the backbone's ``act_cfg``, or None if neither the file's config nor its origin tells it."""
    if is_nanodet(checkpoint["state_dict"]):
        return dict(LEAKY_RELU)
    try:
        backbone = recorded_config(checkpoint)["model"]["backbone"]
        act_cfg = backbone.get("act_cfg", RELU)
        return {key: value for key, value in act_cfg.items() if key not in ("inplace", "_scope_")}
    except (KeyError, TypeError, AttributeError):
        return None


def is_same_activation(layer: nn.Module, act_cfg: LayerConfig) -> bool:
    """Return whether ``act_cfg`` builds a layer of this type and negative slope. One that is invalid does not."""
    try:
        other = build_activation(act_cfg)
    except (InputError, TypeError):
        return False
    return type(layer) is type(other) and getattr(layer, "negative_slope", 0) == getattr(other, "negative_slope", 0)


def passes_negatives(state: State) -> bool:
    """Return whether BatchNorm's statistics show an activation that, unlike ReLU, lets negative values through.

    After a ReLU, a depthwise filter whose weights share a sign gives a mean of that sign. It takes a negative input
    to give the other, and such inputs come from the channels with a negative bias.
    """
    contrary_by_unit = []  # whether each such filter's mean clearly has the other sign
    biases_by_unit = []  # the bias of the channel that it reads
    for unit in UNITS:
        depthwise = f"backbone.{unit}.depthwise"
        if f"{depthwise}.norm.running_mean" not in state:
            continue
        weights = state[f"{depthwise}.conv.weight"].flatten(1)
        has_one_sign = weights.sum(1).abs() > 0.8 * weights.abs().sum(1)
        means = state[f"{depthwise}.norm.running_mean"] * weights.sum(1).sign()
        deviations = (state[f"{depthwise}.norm.running_var"] + 1e-5).sqrt()
        contrary_by_unit.append((means < -0.05 * deviations)[has_one_sign])
        biases_by_unit.append(state[f"backbone.{unit}.reduce.norm.bias"][has_one_sign])
    if not contrary_by_unit:
        return False

    contrary = torch.cat(contrary_by_unit).float()
    has_negative_bias = torch.cat(biases_by_unit) < 0
    share_if_negative = contrary[has_negative_bias].mean()
    share_otherwise = contrary[~has_negative_bias].mean().nan_to_num().item()
    return bool(contrary.sum() >= 10 and share_if_negative > max(0.2, 5 * share_otherwise))
