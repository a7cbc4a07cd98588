"""Which ShuffleNet a set of weights is, judging by its tensors."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from ..backbone.network import UNITS_PER_STAGE
from ..backbone.widths import V2_FIRST_STAGE, stage_channels

UNITS = [f"stages.{stage}.{unit}" for stage, n in enumerate(UNITS_PER_STAGE, 1) for unit in range(n)]
FIRST_SHUFFLE = "backbone.stages.1.0.shuffle.saved_groups"


def is_v2(state: Mapping[str, Tensor]) -> bool:
    """Whether the first unit has convolutions on its shortcut, as only V2's does."""
    return "backbone.stages.1.0.shortcut.0.conv.weight" in state


def group_count(state: Mapping[str, Tensor]) -> int:
    """V1's group count, or the two halves that V2 shuffles."""
    unit = f"backbone.{UNITS[0]}"
    narrow, per_group = len(state[f"{unit}.reduce.conv.weight"]), state[f"{unit}.expand.conv.weight"].shape[1]
    return 2 if is_v2(state) else narrow // per_group


def pruned_bottlenecks(state: Mapping[str, Tensor]) -> list[int] | None:
    """The units' inner widths, if pruning has changed them."""
    units = [f"backbone.{unit}" for unit in UNITS if f"backbone.{unit}.reduce.conv.weight" in state]
    inner = [len(state[f"{unit}.reduce.conv.weight"]) for unit in units]
    outer = [len(state[f"{unit.rpartition('.')[0]}.1.expand.conv.weight"]) for unit in units]
    return None if inner == [width // (1 if is_v2(state) else 4) for width in outer] else inner


def describe_variant(state: Mapping[str, Tensor]) -> dict[str, Any]:
    """The arguments that build the backbone in ``state``."""
    channels = [len(state["backbone.stages.0.conv.conv.weight"])]
    if "backbone.stages.1.0.expand.conv.weight" not in state:
        return dict(out_indices=(0,))
    arch, groups = "v2" if is_v2(state) else "v1", group_count(state)
    for stage in (1, 2, 3):
        if (expand := state.get(f"backbone.stages.{stage}.1.expand.conv.weight")) is not None:
            channels.append(len(expand) * (2 if arch == "v2" else 1))
    variant: dict[str, Any] = dict(arch=arch) if arch == "v2" else dict(arch=arch, groups=groups)
    widths = list(V2_FIRST_STAGE) if arch == "v2" else [quarters / 4 for quarters in range(1, 9)]
    fitting = [w for w in widths if list(stage_channels(arch, groups, w)[: len(channels)]) == channels]
    variant |= dict(widen_factor=fitting[0]) if fitting else dict(channels=tuple(channels))
    if bottlenecks := pruned_bottlenecks(state):
        variant["bottlenecks"] = bottlenecks
    if len(channels) < 4:
        variant["out_indices"] = tuple(range(len(channels)))
    if (in_channels := state["backbone.stages.0.conv.conv.weight"].shape[1]) != 3:
        variant["in_channels"] = in_channels
    if "backbone.stages.1.0.se.squeeze.weight" in state:
        variant["with_se"] = True
    if groups > 1 and state[FIRST_SHUFFLE] == 1:
        variant["shuffle"] = False
    return variant
