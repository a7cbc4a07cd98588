"""Fitting a trained first layer to another input: other channels, or the same colours in another order and scale."""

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

FILTERS, OFFSET = "backbone.stages.0.conv.conv.weight", "backbone.stages.0.input.offset"
_NORM = "backbone.stages.0.conv.norm"
_TO_RGB = ("bgr_to_rgb", "rgb_to_bgr", "to_rgb")  # OpenMMLab reads BGR, and each of these settings swaps it
_SWAPPING = (
    "_channel_conversion",
    "channel_conversion",
    "to_rgb",
)  # and their attributes, in MMDet, MMSeg and MMPreTrain


class Scaling(NamedTuple):
    """What a backbone is given: ``(pixels - mean) / std``, with the colours in that order."""

    rgb: bool = True
    mean: tuple[float, ...] = MEAN
    std: tuple[float, ...] = STD

    @classmethod
    def of(cls, rgb: object, mean: object, std: object) -> "Scaling":
        """From a data preprocessor's settings. Without a mean, it leaves the values as they are."""
        numbers = (0, 1) if mean is None or std is None else (mean, std)
        mean, std = (tuple(round(x, 3) for x in torch.as_tensor(each).flatten().expand(3).tolist()) for each in numbers)
        return cls(bool(rgb), mean, std)

    def in_rgb_order(self) -> tuple[Tensor, Tensor]:
        """The mean and the deviation, each 3 x 1 x 1."""
        mean, std = self.reordered(torch.tensor([self.mean, self.std], dtype=torch.float64), 1).view(2, 3, 1, 1)
        return mean, std

    def reordered(self, colours: Tensor, axis: int) -> Tensor:
        """From its order to RGB, or back."""
        return colours if self.rgb else colours.flip(axis)

    def __str__(self) -> str:
        return f"{'RGB' if self.rgb else 'BGR'} with mean {list(self.mean)} and std {list(self.std)}"


_given = WeakKeyDictionary[nn.Module, Scaling]()


def _note_preprocessor(model: nn.Module, name: str, part: nn.Module) -> None:
    """A backbone cannot see the model around it, so each is met as it is put into one."""
    if isinstance(part, ShuffleNet) and part.in_channels == 3:
        stock = dict(model.named_children()).get("data_preprocessor")
        if isinstance(stock, BaseDataPreprocessor) and (
            swaps := [getattr(stock, n) for n in _SWAPPING if hasattr(stock, n)]
        ):
            _given[part] = Scaling.of(swaps[0], getattr(stock, "mean", None), getattr(stock, "std", None))


nn.modules.module.register_module_module_registration_hook(_note_preprocessor)


def scaling_of(backbone: nn.Module) -> Scaling:
    """That of the stock model that it is in. Otherwise, as in our own models, ImageNet's."""
    return _given.get(backbone, Scaling())


def trained_scaling(checkpoint: Checkpoint, given: Scaling) -> Scaling:
    """That of the stock config that a file was trained with. Converting a published file makes it ImageNet's."""
    config = recorded_config(checkpoint)
    if not config and any(key.endswith(OFFSET.removeprefix("backbone.")) for key in checkpoint["state_dict"]):
        return given  # ours, but saved without its config, which is then taken to be this one
    settings = (config.get("model") or {}).get("data_preprocessor") or config.get("data_preprocessor")
    if not isinstance(settings, Mapping) or settings.get("type") in ("StackPixels", "BaseDataPreprocessor"):
        return Scaling()
    return Scaling.of(any(map(settings.get, _TO_RGB)), settings.get("mean"), settings.get("std"))


def rescaled_stem(state: State, trained: Scaling, given: Scaling) -> State:
    """The tensors that make the stem compute from ``given`` pixels exactly what it did from ``trained`` ones."""
    (old_mean, old_std), (new_mean, new_std) = trained.in_rgb_order(), given.in_rgb_order()
    offset = (trained.reordered(state[OFFSET], 0) * old_std + new_mean - old_mean) / new_std
    # The filters keep their size, or the learning rate would no longer suit them. The norm takes up the difference.
    gain = (old_std / new_std).mean() if f"{_NORM}.running_var" in state else 1
    filters = trained.reordered(state[FILTERS], 1) * gain * new_std / old_std
    stem = {FILTERS: given.reordered(filters, 1), OFFSET: given.reordered(offset, 0)}
    if f"{_NORM}.running_var" in state:
        stem[f"{_NORM}.running_mean"] = state[f"{_NORM}.running_mean"] * gain
        stem[f"{_NORM}.running_var"] = ((state[f"{_NORM}.running_var"] + 1e-5) * gain**2 - 1e-5).clamp(0)
    return {key: value.float() for key, value in stem.items()}


def stem_for_channels(state: State, count: int) -> State:
    """Tensors for ``count`` channels, which answer a grey image as the three colours' did."""
    filters = state[FILTERS]
    if count < 3:
        filters = filters.sum(1, keepdim=True).expand(-1, count, -1, -1) / count
    else:
        colours = torch.arange(count) % 3
        filters = filters[:, colours] / colours.bincount()[colours].view(-1, 1, 1)
    return {FILTERS: filters.contiguous(), OFFSET: state[OFFSET].mean().repeat(count, 1, 1)}
