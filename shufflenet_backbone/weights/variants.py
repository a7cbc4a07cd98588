"""Works out from a set of weights' tensors which ShuffleNet they are."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..backbone.network import UNITS_PER_STAGE
from ..backbone.widths import V2_FIRST_STAGE, stage_channels

# These are the names of the backbone's units, in the order that they run.
UNITS = [f"stages.{stage}.{unit}" for stage, count in enumerate(UNITS_PER_STAGE, 1) for unit in range(count)]
FILTERS = "backbone.stages.0.conv.conv.weight"  # the stem's
OFFSET = "backbone.stages.0.input.offset"
FIRST_SHUFFLE = "backbone.stages.1.0.shuffle.saved_groups"
_USUAL_V1_WIDEN_FACTORS = (0.25, 0.5, 0.75, 1.0, 1.25, 1.5, 1.75, 2.0)


def is_v2(state: Mapping[str, Tensor]) -> bool:
    """Return whether the first unit has convolutions on its shortcut, as only V2's does."""
    return "backbone.stages.1.0.shortcut.0.conv.weight" in state


def group_count(state: Mapping[str, Tensor]) -> int:
    """Return V1's group count, or 2 for the halves that V2 shuffles."""
    bottleneck = len(state["backbone.stages.1.0.reduce.conv.weight"])
    inputs_per_group = state["backbone.stages.1.0.expand.conv.weight"].shape[1]
    return 2 if is_v2(state) else bottleneck // inputs_per_group


def pruned_bottlenecks(state: Mapping[str, Tensor]) -> list[int] | None:
    """Return the units' inner widths if pruning has changed them, and otherwise None."""
    bottlenecks = []
    unpruned = []
    for unit in UNITS:
        reducing = state.get(f"backbone.{unit}.reduce.conv.weight")
        if reducing is None:
            continue
        bottlenecks.append(len(reducing))
        # A stage's second unit shows its width, which the first unit of a V1 stage does not.
        stage = unit.rpartition(".")[0]
        branch_channels = len(state[f"backbone.{stage}.1.expand.conv.weight"])
        unpruned.append(branch_channels if is_v2(state) else branch_channels // 4)
    return None if bottlenecks == unpruned else bottlenecks


def describe_variant(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """Return the arguments of ``ShuffleNet`` that build the backbone in ``state``."""
    if "backbone.stages.1.0.expand.conv.weight" not in state:
        return dict(out_indices=(0,))
    arch = "v2" if is_v2(state) else "v1"
    groups = group_count(state)
    channels = _channels_in(state)
    widen_factor = _widen_factor_for(channels, arch, groups)
    bottlenecks = pruned_bottlenecks(state)
    in_channels = state[FILTERS].shape[1]

    variant: dict[str, Any] = dict(arch=arch)
    if arch == "v1":
        variant["groups"] = groups
    if widen_factor is None:
        variant["channels"] = channels
    else:
        variant["widen_factor"] = widen_factor
    if bottlenecks:
        variant["bottlenecks"] = bottlenecks
    if len(channels) < 4:
        variant["out_indices"] = tuple(range(len(channels)))
    if in_channels != 3:
        variant["in_channels"] = in_channels
    if "backbone.stages.1.0.se.squeeze.weight" in state:
        variant["with_se"] = True
    if groups > 1 and state[FIRST_SHUFFLE] == 1:
        variant["shuffle"] = False
    return variant


def _channels_in(state: Mapping[str, Tensor]) -> tuple[int, ...]:
    """Return the widths of the stem and of the stages that ``state`` has."""
    channels = [len(state[FILTERS])]
    for stage in (1, 2, 3):
        expanding = state.get(f"backbone.stages.{stage}.1.expand.conv.weight")
        if expanding is not None:
            channels.append(2 * len(expanding) if is_v2(state) else len(expanding))
    return tuple(channels)


def _widen_factor_for(channels: tuple[int, ...], arch: str, groups: int) -> float | None:
    """Return the usual ``widen_factor`` that gives these widths, or None if none does."""
    candidates = tuple(V2_FIRST_STAGE) if arch == "v2" else _USUAL_V1_WIDEN_FACTORS
    for widen_factor in candidates:
        if stage_channels(arch, groups, widen_factor)[: len(channels)] == channels:
            return widen_factor
    return None
