"""Pruning removes channels from inside ShuffleNet's units.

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

SHARES = [percent / 100 for percent in range(5, 101)]  # the shares of a bottleneck's channels that pruning may keep


@torch.no_grad()
def prune(module: nn.Module, example_input: Tensor, macs: float = 0.6) -> nn.Module:
    """Return a copy of ``module`` whose ShuffleNet has narrower bottlenecks. Fine-tune it to win back its accuracy.

    Every unit keeps about the same share of its channels, and keeps those that affect its output most.

    Args:
        module: A ShuffleNet with BatchNorm, or a model that holds one. It is left unchanged.
        example_input: A batch of images. The multiply-adds are counted on the first, so only its size matters.
        macs: The largest share of the whole module's multiply-adds to keep, above 0 and at most 1.

    Raises:
        InputError: The module cannot be pruned, or narrowing its backbone cannot remove that many multiply-adds.
    """
    if not 0 < macs <= 1:
        raise InputError(f"macs must be above 0 and at most 1; got {macs}")
    if not _units(module):
        raise InputError("only a module that holds a ShuffleNet can be pruned")

    def cost_of(share: float) -> int:
        return multiply_adds(_narrowed(module, share), example_input)

    full_cost = multiply_adds(module, example_input)
    shares_that_fit = SHARES[: bisect_right(SHARES, macs * full_cost, key=cost_of)]
    if not shares_that_fit:
        least = cost_of(SHARES[0]) / full_cost
        least = math.ceil(100 * least) / 100  # rounded up, so that asking for it works
        raise InputError(f"pruning the backbone can leave no less than {least:.2f} of this model's multiply-adds")
    return _narrowed(module, shares_that_fit[-1])


def multiply_adds(module: nn.Module, example_input: Tensor) -> int:
    """Count the multiply-adds of the module's convolutions and matrix products, for one image.

    Args:
        module: A network, or one of our models, whose ``network`` is then counted.
        example_input: A batch of images, of which the first is used.
    """
    module = copy.deepcopy(module).eval()
    network = getattr(module, "network", module)
    with FlopCounterMode(display=False) as counter, torch.no_grad():
        network(example_input[:1])
    return counter.get_total_flops() // 2


def _units(module: nn.Module) -> list[Unit]:
    backbones = [part for part in module.modules() if isinstance(part, ShuffleNet)]
    return [unit for backbone in backbones for unit in backbone.units]


def _narrowed(module: nn.Module, share: float) -> nn.Module:
    """Return a copy of the module in which each unit keeps about that share of its bottleneck."""
    module = copy.deepcopy(module)
    for unit in _units(module):
        _keep_channels(unit, _choose_channels(unit, share))
    return module


def _shuffle_groups(unit: Unit, width: int) -> int:
    """Return the number of groups that the shuffle inside the unit would have, were its bottleneck this wide."""
    if not isinstance(unit, UnitV1):
        return 1
    groups = unit.expand.conv.groups
    if unit.shuffle.groups in (1, groups):
        return unit.shuffle.groups
    # Otherwise it is the inverse shuffle, which has ``width // groups`` groups.
    if width == groups:
        return groups  # this gives the same order as 1 does, but 1 would mean that the unit has no shuffle
    return width // groups


def _read_order(unit: Unit, width: int) -> Tensor:
    """Return the bottleneck's channels, in the order that the last convolution reads them."""
    return shuffle_order(width, _shuffle_groups(unit, width))


def _read_positions(unit: Unit, width: int) -> Tensor:
    """Return the position at which the last convolution reads each of the bottleneck's channels."""
    return _read_order(unit, width).argsort()


def _routes(unit: Unit, width: int) -> Tensor:
    """Return each channel's route: a number for the pair of the group that writes it and the group that reads it."""
    writing_groups = unit.reduce.conv.groups
    reading_groups = unit.expand.conv.groups
    written_by = torch.arange(width) * writing_groups // width
    read_by = _read_positions(unit, width) * reading_groups // width
    return written_by * reading_groups + read_by


def _choose_channels(unit: Unit, share: float) -> Tensor:
    """Return the old channel for each position of the narrowed bottleneck.

    A channel must keep its route, so each route keeps its own strongest channels.
    """
    if not isinstance(unit.depthwise.norm, nn.modules.batchnorm._BatchNorm):
        raise InputError("pruning needs BatchNorm, whose scales tell how much each channel matters")
    if unit.depthwise.norm.num_batches_tracked == FOLDED:
        raise InputError("pruning needs BatchNorm's statistics, which this file has folded away; fine-tune it first")
    old_routes = _routes(unit, unit.reduce.conv.out_channels)
    new_routes = _routes(unit, _new_width(unit, share, old_routes))
    strength = _strength(unit)
    kept = torch.empty(len(new_routes), dtype=torch.long)
    for route in new_routes.unique():
        positions = new_routes == route
        strength_on_route = strength.masked_fill(old_routes != route, -1)
        strongest = strength_on_route.topk(int(positions.sum())).indices
        kept[positions] = strongest.sort().values
    return kept


def _new_width(unit: Unit, share: float, old_routes: Tensor) -> int:
    """Return the first width, from about that share upwards, at which no route needs more channels than it has."""
    width = len(old_routes)
    if share >= 1:
        return width
    groups = unit.expand.conv.groups
    # Groups of whole quarter-vectors waste no lanes, so those are chosen where there is room to choose.
    step = 4 * groups if width >= 16 * groups else groups
    narrowest = max(round(width * share / step), 1) * step
    for new_width in range(narrowest, width, groups):
        new_routes = _routes(unit, new_width)
        if all((new_routes == route).sum() <= (old_routes == route).sum() for route in new_routes.unique()):
            return new_width
    return width


def _strength(unit: Any) -> Tensor:
    """Return how much each channel moves the unit's output: its root mean square, times the norm of its weights."""
    conv = unit.expand.conv
    norm = unit.expand.norm
    norm_scale = norm.weight / (norm.running_var + norm.eps).sqrt()
    folded_weight = conv.weight.flatten(1) * norm_scale[:, None]
    by_group = folded_weight.view(conv.groups, -1, folded_weight.shape[1])
    weight_norms = by_group.norm(dim=1).flatten().cpu()  # in the order that the convolution reads

    source_norm = unit.depthwise.norm
    variance = source_norm.weight**2 * source_norm.running_var / (source_norm.running_var + source_norm.eps)
    root_mean_square = (variance + source_norm.bias**2).sqrt().cpu()
    return weight_norms[_read_positions(unit, conv.in_channels)] * root_mean_square


def _keep_channels(unit: Any, kept: Tensor) -> None:
    """Narrow the unit's bottleneck, in place, to the ``kept`` channels."""
    expand = unit.expand.conv
    old_width = expand.in_channels
    new_width = len(kept)
    for layer in (unit.reduce, unit.depthwise):
        for part in layer.children():
            for name, tensor in [*part.named_parameters(), *part.named_buffers()]:
                if tensor.shape[:1] == (old_width,):
                    _replace_tensor(part, name, tensor[kept])
        layer.conv.out_channels = new_width
        layer.norm.num_features = new_width
    unit.depthwise.conv.in_channels = new_width
    unit.depthwise.conv.groups = new_width

    # The last convolution reads through the shuffle, and each of its filters has columns only for its own group.
    kept_in_read_order = kept[_read_order(unit, new_width)]
    old_positions = _read_positions(unit, old_width)[kept_in_read_order]
    columns_by_group = (old_positions % expand.weight.shape[1]).view(expand.groups, -1)
    columns = columns_by_group.repeat_interleave(expand.out_channels // expand.groups, 0).to(expand.weight.device)
    _replace_tensor(expand, "weight", expand.weight.take_along_dim(columns[..., None, None], 1))
    expand.in_channels = new_width
    if isinstance(unit, UnitV1):
        unit.shuffle.load_state_dict(dict(saved_groups=torch.tensor(_shuffle_groups(unit, new_width))))


def _replace_tensor(module: nn.Module, name: str, value: Tensor) -> None:
    """Replace a parameter with a parameter, or a buffer with a buffer."""
    old = getattr(module, name)
    if isinstance(old, nn.Parameter):
        value = nn.Parameter(value, old.requires_grad)
    setattr(module, name, value)
