"""Removing channels from inside ShuffleNet's units.

Every convolution of a unit's branch has the bottleneck on one side, so narrowing it shrinks them all, while
residuals, concatenations and the maps that necks read stay as they are. What is left is a plain ShuffleNet
with other ``bottlenecks``.
"""

import copy
import math
from bisect import bisect_right
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from .backbone import ShuffleNet
from .backbone.layers import FOLDED
from .backbone.shuffle import shuffle_order
from .backbone.units import Unit, UnitV1
from .errors import InputError

SHARES = [percent / 100 for percent in range(5, 101)]  # of each bottleneck, that may be kept


@torch.no_grad()
def prune(module: nn.Module, example_input: Tensor, macs: float = 0.6) -> nn.Module:
    """A copy of ``module``, which holds a ShuffleNet, with at most the share ``macs`` of its multiply-adds."""
    if not 0 < macs <= 1:
        raise InputError(f"macs must be above 0 and at most 1; got {macs}")
    if not _units(module):
        raise InputError("only a module that holds a ShuffleNet can be pruned")
    whole = multiply_adds(module, example_input)
    fitting = bisect_right(
        SHARES, macs * whole, key=lambda share: multiply_adds(_narrowed(module, share), example_input)
    )
    if not fitting:
        least = multiply_adds(_narrowed(module, SHARES[0]), example_input) / whole
        least = math.ceil(100 * least) / 100
        raise InputError(f"pruning the backbone can leave no less than {least:.2f} of this model's multiply-adds")
    return _narrowed(module, SHARES[fitting - 1])


def multiply_adds(module: nn.Module, example_input: Tensor) -> int:
    """Those of the convolutions and matrix products, for the first image of ``example_input``."""
    module = copy.deepcopy(module).eval()
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        getattr(module, "network", module)(example_input[:1])
    return counter.get_total_flops() // 2


def _units(module: nn.Module) -> list[Unit]:
    return [unit for part in module.modules() if isinstance(part, ShuffleNet) for unit in part.units]


def _narrowed(module: nn.Module, share: float) -> nn.Module:
    module = copy.deepcopy(module)
    for unit in _units(module):
        _keep_channels(unit, choose_channels(unit, share))
    return module


def _shuffle_groups(unit: Unit, width: int) -> int:
    """The group count of the shuffle inside the unit, were its bottleneck this wide."""
    if not isinstance(unit, UnitV1):
        return 1
    groups = unit.expand.conv.groups
    if unit.shuffle.groups in (1, groups):
        return unit.shuffle.groups
    return groups if width == groups else width // groups  # the same order as 1, which would mean no shuffle


def _shuffled(unit: Unit, width: int) -> Tensor:
    """The bottleneck's channels, in the order that the last convolution reads them."""
    return shuffle_order(width, _shuffle_groups(unit, width))


def _routes(unit: Unit, width: int) -> Tensor:
    """For each channel, a number for the pair of the group that makes it and the group that reads it."""
    makers, readers = unit.reduce.conv.groups, unit.expand.conv.groups
    made_by = torch.arange(width) * makers // width
    read_by = _shuffled(unit, width).argsort() * readers // width
    return made_by * readers + read_by


def choose_channels(unit: Unit, share: float) -> Tensor:
    """The old channel for each new place: the strongest of those with the same route as that place."""
    if not isinstance(unit.depthwise.norm, nn.modules.batchnorm._BatchNorm):
        raise InputError("pruning needs BatchNorm, whose scales tell how much each channel matters")
    if unit.depthwise.norm.num_batches_tracked == FOLDED:
        raise InputError("pruning needs BatchNorm's statistics, which this file has folded away; fine-tune it first")
    width, groups = unit.reduce.conv.out_channels, unit.expand.conv.groups
    old, strength = _routes(unit, width), _strength(unit)
    # Groups of whole quarter-vectors waste no lanes, where there is room to choose.
    step = groups * (4 if width >= 16 * groups else 1)
    narrowest = max(round(width * share / step), 1) * step if share < 1 else width
    for narrow in [*range(narrowest, width, groups), width]:
        new = _routes(unit, narrow)
        if all((new == route).sum() <= (old == route).sum() for route in new.unique()):
            break
    kept = torch.empty(narrow, dtype=torch.long)
    for route in new.unique():
        kept[new == route] = (
            strength.masked_fill(old != route, -1).topk(int((new == route).sum())).indices.sort().values
        )
    return kept


def _strength(unit: Any) -> Tensor:
    """How much each channel moves the unit's output: its root mean square, times that of the weights that read it."""
    conv, norm = unit.expand.conv, unit.expand.norm
    folded = conv.weight.flatten(1) * (norm.weight / (norm.running_var + norm.eps).sqrt())[:, None]
    reach = folded.view(conv.groups, -1, folded.shape[1]).norm(dim=1).flatten().cpu()
    inner = unit.depthwise.norm
    size = (inner.weight**2 * inner.running_var / (inner.running_var + inner.eps) + inner.bias**2).sqrt()
    return reach[_shuffled(unit, conv.in_channels).argsort()] * size.cpu()


def _keep_channels(unit: Any, kept: Tensor) -> None:
    narrow, expand = len(kept), unit.expand.conv
    for layer in (unit.reduce, unit.depthwise):
        for part in layer.children():
            for name, tensor in [*part.named_parameters(), *part.named_buffers()]:
                if tensor.shape[:1] == (expand.in_channels,):
                    _replace_tensor(part, name, tensor[kept])
        layer.conv.out_channels = layer.norm.num_features = narrow
    unit.depthwise.conv.in_channels = unit.depthwise.conv.groups = narrow

    read_at = _shuffled(unit, expand.in_channels).argsort()[kept[_shuffled(unit, narrow)]]
    columns = (read_at % expand.weight.shape[1]).view(expand.groups, -1)
    columns = columns.repeat_interleave(expand.out_channels // expand.groups, 0).to(expand.weight.device)
    _replace_tensor(expand, "weight", expand.weight.take_along_dim(columns[..., None, None], 1))
    expand.in_channels = narrow
    if isinstance(unit, UnitV1):
        unit.shuffle.load_state_dict(dict(saved_groups=torch.tensor(_shuffle_groups(unit, narrow))))


def _replace_tensor(module: nn.Module, name: str, value: Tensor) -> None:
    old = getattr(module, name)
    setattr(module, name, nn.Parameter(value, old.requires_grad) if isinstance(old, nn.Parameter) else value)
