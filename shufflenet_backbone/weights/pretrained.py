"""``init_cfg=dict(type="Pretrained")``, made strict: the whole backbone loads, or it is an error."""

from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmengine.registry import WEIGHT_INITIALIZERS
from torch import nn

from ..backbone import ShuffleNet
from ..backbone.widths import V2_FIRST_STAGE, stage_channels
from ..errors import InputError
from .catalogue import locate
from .files import State, read_checkpoint
from .published import UNITS, convert, group_count, is_v2

_FIRST_SHUFFLE = "backbone.stages.1.0.shuffle.saved_groups"


@WEIGHT_INITIALIZERS.register_module()
class PretrainedShuffleNet:
    """Loads a backbone, or a classifier with as much of its head as fits."""

    def __init__(self, checkpoint: str, prefix: str | None = None, map_location: str = "cpu") -> None:
        self.checkpoint, self.prefix = checkpoint, prefix or ""

    def __call__(self, module: nn.Module) -> None:
        state = read_checkpoint(locate(self.checkpoint))["state_dict"]
        if any(key.startswith(self.prefix) for key in state):  # it only has to choose between two backbones
            state = {key: value for key, value in state.items() if key.startswith(self.prefix)}
        state = convert(state)
        backbone = module if isinstance(module, ShuffleNet) else module.get_submodule("backbone")
        check_backbone(backbone, state, self.checkpoint)
        holder = nn.ModuleDict({"backbone": module}) if module is backbone else module
        left_out = load_what_fits(holder, state)
        fresh = f"; these start fresh: {', '.join(left_out)}" if left_out else ""
        print_log(f"Loaded pretrained weights from {self.checkpoint}{fresh}", "current")


def unfilled(wanted: State, state: State) -> list[str]:
    """The tensors of ``wanted`` that ``state`` lacks, or has in another shape."""
    return [
        key
        for key, value in wanted.items()
        if (key not in state or state[key].shape != value.shape) and not key.endswith("num_batches_tracked")
    ]


def load_what_fits(model: nn.Module, state: State) -> list[str]:
    """Load, and return the names of the model's tensors that were left as they were."""
    current = model.state_dict()
    left_out = unfilled(current, state)
    model.load_state_dict(current | {key: state[key] for key in (current.keys() & state.keys()) - {*left_out}})
    return left_out


def check_backbone(backbone: nn.Module, state: State, source: str | Path) -> None:
    """Raise unless ``state``, under ``backbone.``, is the same network as ``backbone``."""
    if "backbone.stages.0.conv.conv.weight" not in state:
        raise InputError(
            f"{source}: holds no ShuffleNet of ours, nor one from pytorchcv, mmpretrain, Megvii or torchvision"
        )
    wanted = backbone.state_dict(prefix="backbone.")
    built = {key.split(".")[2] for key in wanted}
    surplus = [k for k in state if k.startswith("backbone.") and k.split(".")[2] in built and k not in wanted]
    if missing := unfilled(wanted, state):
        cause = f"{len(missing)} of the backbone's tensors are missing or of another shape, first {missing[0]}"
    elif surplus:
        cause = f"the backbone has no place for {surplus[0]}"
    elif _FIRST_SHUFFLE in wanted and (wanted[_FIRST_SHUFFLE] == 1) != (state[_FIRST_SHUFFLE] == 1):
        cause = "one of the two has no channel shuffle"
    else:
        return
    arguments = ", ".join(f"{name}={value!r}" for name, value in describe_variant(state).items())
    raise InputError(f"{source} holds ShuffleNet({arguments}), which is not the model's backbone: {cause}")


def pruned_bottlenecks(state: State) -> list[int] | None:
    """The units' inner widths, if pruning has changed them."""
    units = [f"backbone.{unit}" for unit in UNITS if f"backbone.{unit}.reduce.conv.weight" in state]
    inner = [len(state[f"{unit}.reduce.conv.weight"]) for unit in units]
    outer = [len(state[f"{unit.rpartition('.')[0]}.1.expand.conv.weight"]) for unit in units]
    return None if inner == [width // (1 if is_v2(state) else 4) for width in outer] else inner


def describe_variant(state: State) -> dict[str, Any]:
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
    if "backbone.stages.1.0.se.squeeze.weight" in state:
        variant["with_se"] = True
    if groups > 1 and state[_FIRST_SHUFFLE] == 1:
        variant["shuffle"] = False
    return variant
