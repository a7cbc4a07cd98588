"""Fits a trained first layer to another input: other channels, or the same colours in another order and scale."""

from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor, nn

from ..backbone.network import ShuffleNet
from .files import Checkpoint, State
from .imagenet import MEAN, STD
from .recorded import recorded_config
from .variants import FILTERS, OFFSET

_RUNNING_MEAN = "backbone.stages.0.conv.norm.running_mean"
_RUNNING_VAR = "backbone.stages.0.conv.norm.running_var"
_NORM_EPSILON = 1e-5
# OpenMMLab reads BGR. Each of these settings of a data preprocessor makes it swap that to RGB.
_SWAP_SETTINGS = ("bgr_to_rgb", "rgb_to_bgr", "to_rgb")
# A preprocessor that has been built keeps the choice in one of these attributes: MMDet's, MMSeg's or MMPreTrain's.
_SWAP_ATTRIBUTES = ("_channel_conversion", "channel_conversion", "to_rgb")


class Scaling(NamedTuple):
    """How pixels are prepared for a backbone: they are put in RGB or BGR, and become ``(pixels - mean) / std``."""

    rgb: bool = True
    mean: tuple[float, ...] = MEAN
    std: tuple[float, ...] = STD

    @classmethod
    def of(cls, rgb: object, mean: object, std: object) -> "Scaling":
        """Make one from a data preprocessor's settings. Without a mean, the preprocessor leaves values as they are."""
        if mean is None or std is None:
            return cls(bool(rgb), _for_each_colour(0), _for_each_colour(1))
        return cls(bool(rgb), _for_each_colour(mean), _for_each_colour(std))

    def in_rgb_order(self) -> tuple[Tensor, Tensor]:
        """Return the mean and the deviation in RGB order, each as a tensor of 3 x 1 x 1."""
        mean = torch.tensor(self.mean, dtype=torch.float64).view(3, 1, 1)
        std = torch.tensor(self.std, dtype=torch.float64).view(3, 1, 1)
        return self.reordered(mean, 0), self.reordered(std, 0)

    def reordered(self, colours: Tensor, axis: int) -> Tensor:
        """Convert a tensor's colour axis from this scaling's order to RGB, or back."""
        return colours if self.rgb else colours.flip(axis)

    def __str__(self) -> str:
        return f"{'RGB' if self.rgb else 'BGR'} with mean {list(self.mean)} and std {list(self.std)}"


def _for_each_colour(setting: object) -> tuple[float, ...]:
    """Return three numbers for a setting that has one or three. They are rounded, so that FP32 copies compare equal."""
    values = torch.as_tensor(setting).flatten().expand(3).tolist()
    return tuple(round(value, 3) for value in values)


_scaling_by_backbone = WeakKeyDictionary[nn.Module, Scaling]()


def _record_scaling(model: nn.Module, name: str, submodule: nn.Module) -> None:
    """Record a stock model's scaling at the moment when it is given our backbone, which cannot see the model itself.

    PyTorch calls this whenever any module is made a part of another.
    """
    if not isinstance(submodule, ShuffleNet) or submodule.in_channels != 3:
        return
    preprocessor = dict(model.named_children()).get("data_preprocessor")
    if not isinstance(preprocessor, BaseDataPreprocessor):
        return
    for attribute in _SWAP_ATTRIBUTES:
        if hasattr(preprocessor, attribute):
            mean = getattr(preprocessor, "mean", None)
            std = getattr(preprocessor, "std", None)
            _scaling_by_backbone[submodule] = Scaling.of(getattr(preprocessor, attribute), mean, std)
            return


nn.modules.module.register_module_module_registration_hook(_record_scaling)


def scaling_of(backbone: nn.Module) -> Scaling:
    """Return the scaling of the stock model that the backbone is in. In any other model it is ImageNet's."""
    return _scaling_by_backbone.get(backbone, Scaling())


def trained_scaling(checkpoint: Checkpoint, given: Scaling) -> Scaling:
    """Return the scaling that a checkpoint's weights expect, once they have been converted to our names.

    That is ImageNet's, unless the file was trained with a stock config that says otherwise. A file of ours that was
    saved without its config is taken to expect the ``given`` one.
    """
    config = recorded_config(checkpoint)
    is_ours = any(key.endswith(OFFSET.removeprefix("backbone.")) for key in checkpoint["state_dict"])
    if is_ours and not config:
        return given
    model = config.get("model") or {}
    settings = model.get("data_preprocessor") or config.get("data_preprocessor")
    if not isinstance(settings, Mapping) or settings.get("type") in ("StackPixels", "BaseDataPreprocessor"):
        return Scaling()
    is_rgb = any(settings.get(name) for name in _SWAP_SETTINGS)
    return Scaling.of(is_rgb, settings.get("mean"), settings.get("std"))


def rescaled_stem(state: State, trained: Scaling, given: Scaling) -> State:
    """Return the tensors that make the stem compute from ``given`` pixels exactly what it did from ``trained`` ones."""
    old_mean, old_std = trained.in_rgb_order()
    new_mean, new_std = given.in_rgb_order()
    offset = (trained.reordered(state[OFFSET], 0) * old_std + new_mean - old_mean) / new_std

    # The filters keep their size, or the learning rate would no longer suit them. The norm takes up the difference.
    has_statistics = _RUNNING_VAR in state
    gain = (old_std / new_std).mean() if has_statistics else 1
    filters = trained.reordered(state[FILTERS], 1) * gain * new_std / old_std
    stem = {FILTERS: given.reordered(filters, 1), OFFSET: given.reordered(offset, 0)}
    if has_statistics:
        stem[_RUNNING_MEAN] = state[_RUNNING_MEAN] * gain
        stem[_RUNNING_VAR] = ((state[_RUNNING_VAR] + _NORM_EPSILON) * gain**2 - _NORM_EPSILON).clamp(0)
    return {key: tensor.float() for key, tensor in stem.items()}


def stem_for_channels(state: State, count: int) -> State:
    """Return the stem's tensors for ``count`` input channels. On a grey image they give what the three colours did."""
    filters = state[FILTERS]
    if count < 3:  # the channels share the sum of the colours' filters
        filters = filters.sum(1, keepdim=True).expand(-1, count, -1, -1) / count
    else:  # the colours repeat, and each one's filter is shared among its copies
        colours = torch.arange(count) % 3
        copies = colours.bincount()[colours]
        filters = filters[:, colours] / copies.view(-1, 1, 1)
    return {FILTERS: filters.contiguous(), OFFSET: state[OFFSET].mean().repeat(count, 1, 1)}
