"""Loads pretrained weights strictly. The whole backbone loads, or it is an error."""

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
from .stems import rescaled_stem, scaling_of, stem_for_channels, trained_scaling
from .variants import FILTERS, FIRST_SHUFFLE, describe_variant
from .wiring import is_same_activation, passes_negatives, recorded_activation


def load_backbone(weights: str | Path, **options: Any) -> ShuffleNet:
    """Build the backbone that a set of weights is for, load them, and return it in evaluation mode.

    Args:
        weights: A file, a URL, or a catalogue name such as ``"torchvision_v2_x1.0"``. The weights may be ours, or
            those of pytorchcv, mmpretrain, Megvii or torchvision.
        **options: Arguments of ``ShuffleNet``, such as ``out_indices``, ``dilations`` or ``in_channels``. They replace
            what the weights imply.

    Raises:
        InputError: The weights cannot be read, or do not fit the backbone that ``options`` ask for.
    """
    checkpoint = read_checkpoint(locate(weights))
    arguments = _backbone_arguments(checkpoint) | options
    backbone = ShuffleNet(**arguments, init_cfg=dict(type="Pretrained", checkpoint=str(weights)))
    backbone.init_weights()
    return backbone.eval()


def _backbone_arguments(checkpoint: Checkpoint) -> dict[str, Any]:
    """Return the arguments of ``ShuffleNet`` that the checkpoint's tensors and its stored config imply."""
    state = convert(checkpoint["state_dict"])
    recorded = recorded_config(checkpoint).get("model", {}).get("backbone", {})
    arguments = {name: recorded[name] for name in ("strides", "dilations", "norm_cfg") if name in recorded}
    if FILTERS in state:
        arguments |= describe_variant(state)
    arguments["act_cfg"] = recorded_activation(checkpoint) or RELU
    return arguments


@WEIGHT_INITIALIZERS.register_module()
class PretrainedShuffleNet:
    """Loads a backbone, or a classifier with as much of its head as fits.

    Args:
        checkpoint: A file, a URL or a catalogue name.
        prefix: Chooses among the backbones of a file that has several, by the start of their tensors' names.
        map_location: It is accepted because MMEngine's ``Pretrained`` has it. Files are always read on the CPU.
    """

    def __init__(self, checkpoint: str, prefix: str | None = None, map_location: str = "cpu") -> None:
        self.checkpoint = checkpoint
        self.prefix = prefix or ""

    def __call__(self, module: nn.Module) -> None:
        checkpoint = read_checkpoint(locate(self.checkpoint))
        # The tensors get a classifier's names, so a bare backbone is put where a classifier has it.
        model = nn.ModuleDict({"backbone": module}) if isinstance(module, ShuffleNet) else module
        backbone = model.get_submodule("backbone")
        assert isinstance(backbone, ShuffleNet)
        state = fitting_backbone(backbone, checkpoint, self.checkpoint, self.prefix, starting_point=True)
        left_out = load_what_fits(model, state)

        message = f"Loaded pretrained weights from {self.checkpoint}"
        scaling = scaling_of(backbone)
        if scaling != trained_scaling(checkpoint, scaling):
            message += f", and fitted them to {scaling}"
        if left_out:
            message += f"; these start fresh: {', '.join(left_out)}"
        print_log(message, "current")
        if hasattr(module, "_params_init_info"):  # or MMEngine's log would say that nothing had changed
            update_init_info(module, f"Loaded from {self.checkpoint}")


def unfilled(wanted: State, state: State) -> list[str]:
    """Return the names of the tensors of ``wanted`` that ``state`` lacks, or has in another shape."""
    names = []
    for key, tensor in wanted.items():
        fits = key in state and state[key].shape == tensor.shape
        if not fits and not key.endswith("num_batches_tracked"):
            names.append(key)
    return names


def load_what_fits(model: nn.Module, state: State) -> list[str]:
    """Load the tensors that fit the model, and return the names of its tensors that were left as they were."""
    current = model.state_dict()
    left_out = unfilled(current, state)
    fitting = {key: state[key] for key in current if key in state and key not in left_out}
    model.load_state_dict(current | fitting)
    return left_out


def fitting_backbone(
    backbone: ShuffleNet, checkpoint: Checkpoint, source: str | Path, prefix: str = "", starting_point: bool = False
) -> State:
    """Return the checkpoint's tensors under our names. Raise if they would compute something else in ``backbone``.

    The stem is fitted to the order and the scale of the pixels that the backbone is given.

    Args:
        backbone: The backbone that the tensors are for. It is not changed.
        checkpoint: Our checkpoint, or a published one.
        source: Names the checkpoint in messages.
        prefix: Chooses among several backbones in the checkpoint. It is ignored if no tensor's name starts with it.
        starting_point: Whether the backbone will be trained further. The stem is then also fitted to its number of
            input channels, and weights that were trained with ReLU may go into a backbone with another activation.
    """
    state = checkpoint["state_dict"]
    if not any(key.startswith(prefix) for key in state):
        prefix = ""
    if starting_point:
        prefixes = [candidate for candidate in backbones_in(state) if candidate.startswith(prefix)]
        if len(prefixes) > 1:
            raise InputError(f"{source}: holds several backbones; set prefix to one of {prefixes}")

    state = convert(state, prefix)
    if FILTERS in state and state[FILTERS].shape[1] == 3:
        given = scaling_of(backbone)
        trained = trained_scaling(checkpoint, given)
        if trained != given:
            state |= rescaled_stem(state, trained, given)
        if starting_point and backbone.in_channels != 3:
            state |= stem_for_channels(state, backbone.in_channels)
    check_backbone(backbone, state, source)
    _check_activation(backbone, state, recorded_activation(checkpoint), source, starting_point)
    return state


def _check_activation(
    backbone: ShuffleNet, state: State, recorded: dict[str, Any] | None, source: str | Path, starting_point: bool
) -> None:
    """Raise or warn if the weights were trained with another activation. ``recorded`` is None if that is not known."""
    layer = backbone.get_submodule("stages.0.conv.act")
    if recorded is None and passes_negatives(state):
        if isinstance(layer, nn.ReLU | nn.ReLU6):
            cause = "its BatchNorm statistics show that it was not trained with ReLU"
            raise InputError(f"{source}: {cause}; set model.backbone.act_cfg to its activation")
        return

    trained = recorded or dict(RELU)
    if is_same_activation(layer, trained):
        return
    cause = f"{source} was trained with {trained.get('type')}, but the model's backbone has {layer}"
    can_adapt = starting_point and trained == RELU
    if recorded and not can_adapt:
        options = " ".join(f"model.backbone.act_cfg.{name}={value}" for name, value in trained.items())
        raise InputError(f"{cause}. To build that one, add --cfg-options {options}")
    if starting_point:
        print_log(f"{cause}; it will have to adapt", "current", logging.WARNING)


def check_backbone(backbone: nn.Module, state: State, source: str | Path) -> None:
    """Raise unless ``state``, under ``backbone.``, is the same network as ``backbone``."""
    if FILTERS not in state:
        raise InputError(
            f"{source}: holds no ShuffleNet of ours, nor one from pytorchcv, mmpretrain, Megvii or torchvision"
        )
    cause = _mismatch(backbone.state_dict(prefix="backbone."), state)
    if cause is None:
        return

    variant = describe_variant(state)
    arguments = ", ".join(f"{name}={value!r}" for name, value in variant.items())
    message = f"{source} holds ShuffleNet({arguments}), which is not the model's backbone: {cause}"
    variant.pop("out_indices", None)  # the model chooses those
    if variant:
        options = [f"model.backbone.{name}={value}".replace(" ", "") for name, value in variant.items()]
        message += f". To build that one, add --cfg-options {shlex.join(options)}"
    raise InputError(message)


def _mismatch(wanted: State, state: State) -> str | None:
    """Say why ``state`` does not fit a backbone whose tensors are ``wanted``, or return None if it does."""
    missing = unfilled(wanted, state)
    if missing:
        return f"{len(missing)} of the backbone's tensors are missing or of another shape, first {missing[0]}"
    built_stages = {_stage_of(key) for key in wanted}  # the file may have later stages too
    for key in state:
        if key.startswith("backbone.") and _stage_of(key) in built_stages and key not in wanted:
            return f"the backbone has no place for {key}"
    # A shuffle in one group does nothing.
    if FIRST_SHUFFLE in wanted and (wanted[FIRST_SHUFFLE] == 1) != (state[FIRST_SHUFFLE] == 1):
        return "one of the two has no channel shuffle"
    return None


def _stage_of(key: str) -> str:
    """Return the stage's number in a name such as ``backbone.stages.2.0.reduce.conv.weight``."""
    return key.split(".")[2]
