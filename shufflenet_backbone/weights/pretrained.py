"""``init_cfg=dict(type="Pretrained")``, made strict: the whole backbone loads, or it is an error."""

import shlex
from pathlib import Path

from mmengine.logging import print_log
from mmengine.registry import WEIGHT_INITIALIZERS
from torch import nn

from ..backbone import ShuffleNet
from ..errors import InputError
from .catalogue import locate
from .files import State, read_checkpoint
from .published import backbones_in, convert
from .variants import FIRST_SHUFFLE, describe_variant


@WEIGHT_INITIALIZERS.register_module()
class PretrainedShuffleNet:
    """Loads a backbone, or a classifier with as much of its head as fits."""

    def __init__(self, checkpoint: str, prefix: str | None = None, map_location: str = "cpu") -> None:
        self.checkpoint, self.prefix = checkpoint, prefix or ""

    def __call__(self, module: nn.Module) -> None:
        state = read_checkpoint(locate(self.checkpoint))["state_dict"]
        if any(key.startswith(self.prefix) for key in state):  # it only has to choose between two backbones
            state = {key: value for key, value in state.items() if key.startswith(self.prefix)}
        if len(prefixes := backbones_in(state)) > 1:
            raise InputError(f"{self.checkpoint}: holds several backbones; set prefix to one of {list(prefixes)}")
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
    elif FIRST_SHUFFLE in wanted and (wanted[FIRST_SHUFFLE] == 1) != (state[FIRST_SHUFFLE] == 1):
        cause = "one of the two has no channel shuffle"
    else:
        return
    variant = describe_variant(state)
    arguments = ", ".join(f"{name}={value!r}" for name, value in variant.items())
    variant.pop("out_indices", None)  # the model chooses those
    options = shlex.join(f"model.backbone.{name}={value}".replace(" ", "") for name, value in variant.items())
    advice = f". To build that one, add --cfg-options {options}" if options else ""
    raise InputError(f"{source} holds ShuffleNet({arguments}), which is not the model's backbone: {cause}{advice}")
