"""``init_cfg=dict(type="Pretrained")``, made strict: the whole backbone loads, or it is an error."""

import logging
import shlex
from pathlib import Path
from typing import Any

from mmengine.logging import print_log
from mmengine.model import update_init_info
from mmengine.registry import WEIGHT_INITIALIZERS
from torch import nn

from ..backbone.layers import RELU
from ..backbone.network import ShuffleNet
from ..errors import InputError
from .catalogue import locate
from .files import Checkpoint, State, read_checkpoint
from .published import backbones_in, convert
from .recorded import recorded_config
from .stems import FILTERS, rescaled_stem, scaling_of, stem_for_channels, trained_scaling
from .variants import FIRST_SHUFFLE, describe_variant
from .wiring import is_same_activation, passes_negatives, recorded_activation


def load_backbone(weights: str | Path, **options: Any) -> ShuffleNet:
    """The backbone in a file, at a URL or under a catalogue name, with its weights and in evaluation mode.

    ``options`` are arguments of ``ShuffleNet``, such as ``out_indices``, ``dilations`` or ``in_channels``.
    """
    checkpoint = read_checkpoint(locate(weights))
    state, trained = convert(checkpoint["state_dict"]), recorded_config(checkpoint).get("model", {}).get("backbone", {})
    variant = {name: trained[name] for name in ("strides", "dilations", "norm_cfg") if name in trained}
    variant |= dict(
        describe_variant(state) if FILTERS in state else {}, act_cfg=recorded_activation(checkpoint) or RELU
    )
    backbone = ShuffleNet(**variant | options, init_cfg=dict(type="Pretrained", checkpoint=str(weights)))
    backbone.init_weights()
    return backbone.eval()


@WEIGHT_INITIALIZERS.register_module()
class PretrainedShuffleNet:
    """Loads a backbone, or a classifier with as much of its head as fits."""

    def __init__(self, checkpoint: str, prefix: str | None = None, map_location: str = "cpu") -> None:
        self.checkpoint, self.prefix = checkpoint, prefix or ""

    def __call__(self, module: nn.Module) -> None:
        checkpoint = read_checkpoint(locate(self.checkpoint))
        backbone = module if isinstance(module, ShuffleNet) else module.get_submodule("backbone")
        assert isinstance(backbone, ShuffleNet)
        state = fitting_backbone(backbone, checkpoint, self.checkpoint, self.prefix, starting_point=True)
        holder = nn.ModuleDict({"backbone": module}) if module is backbone else module
        left_out = load_what_fits(holder, state)
        fresh = f"; these start fresh: {', '.join(left_out)}" if left_out else ""
        given = scaling_of(backbone)
        adapted = f", and fitted them to {given}" * (given != trained_scaling(checkpoint, given))
        print_log(f"Loaded pretrained weights from {self.checkpoint}{adapted}{fresh}", "current")
        if hasattr(module, "_params_init_info"):  # or MMEngine's log would say that nothing had changed
            update_init_info(module, f"Loaded from {self.checkpoint}")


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


def fitting_backbone(
    backbone: ShuffleNet, checkpoint: Checkpoint, source: str | Path, prefix: str = "", starting_point: bool = False
) -> State:
    """The file's tensors under our names, once they are known to compute in ``backbone`` what they did at home.

    The stem is fitted to the order and scale of the pixels that the backbone is given. As a ``starting_point`` for
    training, it is also fitted to other channels, and ReLU weights may go into a backbone with another activation.
    """
    state = checkpoint["state_dict"]
    prefix = prefix if any(key.startswith(prefix) for key in state) else ""  # it only has to choose between two
    if starting_point and len(prefixes := [each for each in backbones_in(state) if each.startswith(prefix)]) > 1:
        raise InputError(f"{source}: holds several backbones; set prefix to one of {prefixes}")
    state = convert(state, prefix)
    if FILTERS in state and state[FILTERS].shape[1] == 3:
        given = scaling_of(backbone)
        if (trained_on := trained_scaling(checkpoint, given)) != given:
            state |= rescaled_stem(state, trained_on, given)
        if starting_point and backbone.in_channels != 3:
            state |= stem_for_channels(state, backbone.in_channels)
    check_backbone(backbone, state, source)

    layer, recorded = backbone.get_submodule("stages.0.conv.act"), recorded_activation(checkpoint)
    if recorded is None and passes_negatives(state):
        if isinstance(layer, nn.ReLU | nn.ReLU6):
            cause = "its BatchNorm statistics show that it was not trained with ReLU"
            raise InputError(f"{source}: {cause}; set model.backbone.act_cfg to its activation")
    elif not is_same_activation(layer, trained := recorded or dict(RELU)):
        cause = f"{source} was trained with {trained.get('type')}, but the model's backbone has {layer}"
        if recorded and not (starting_point and trained == RELU):
            options = " ".join(f"model.backbone.act_cfg.{name}={value}" for name, value in trained.items())
            raise InputError(f"{cause}. To build that one, add --cfg-options {options}")
        if starting_point:
            print_log(f"{cause}; it will have to adapt", "current", logging.WARNING)
    return state


def check_backbone(backbone: nn.Module, state: State, source: str | Path) -> None:
    """Raise unless ``state``, under ``backbone.``, is the same network as ``backbone``."""
    if FILTERS not in state:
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
