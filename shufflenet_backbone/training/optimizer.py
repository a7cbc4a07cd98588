"""The optimiser's parameter groups, and its wrappers for mixed precision."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from mmengine.device import get_device
from mmengine.logging import print_log
from mmengine.model import is_model_wrapper
from mmengine.optim import DefaultOptimWrapperConstructor, OptimWrapper
from mmengine.registry import OPTIM_WRAPPER_CONSTRUCTORS, OPTIM_WRAPPERS, OPTIMIZERS
from torch import Tensor, nn


@OPTIM_WRAPPER_CONSTRUCTORS.register_module()
class NoDecayOnNormsAndBiases(DefaultOptimWrapperConstructor):
    """Builds an optimiser that leaves norms and biases out of weight decay, with only a few parameter groups.

    MMEngine's ``paramwise_cfg`` can do the same, but it makes a group for each tensor, and steps them one by one.

    Args:
        optim_wrapper_cfg: The config's ``optim_wrapper``. It may have ``backbone_lr_mult``, which is the backbone's
            share of the learning rate.
        paramwise_cfg: MMEngine's settings for single parameters. If it is given, then MMEngine makes the groups, and
            ``backbone_lr_mult`` is ignored.
    """

    paramwise_cfg: Mapping[str, Any]

    def __call__(self, model: nn.Module) -> OptimWrapper:
        backbone_share = self.optim_wrapper_cfg.pop("backbone_lr_mult", 1)
        if self.paramwise_cfg:
            self.paramwise_cfg = dict(norm_decay_mult=0, bias_decay_mult=0) | dict(self.paramwise_cfg)
            return super().__call__(model)

        slowed: set[nn.Parameter] = set()
        if backbone_share != 1:
            bare_model = model.get_submodule("module") if is_model_wrapper(model) else model
            slowed = set(bare_model.get_submodule("backbone").parameters())
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        at_full_rate = [parameter for parameter in trained if parameter not in slowed]
        groups = _groups_by_decay(at_full_rate)
        if slowed:
            at_backbone_rate = [parameter for parameter in trained if parameter in slowed]
            groups += _groups_by_decay(at_backbone_rate, lr=backbone_share * self.base_lr)

        optimizer = OPTIMIZERS.build(dict(self.optimizer_cfg, params=groups))
        return OPTIM_WRAPPERS.build({"type": "OptimWrapper", **self.optim_wrapper_cfg, "optimizer": optimizer})


def _groups_by_decay(parameters: list[nn.Parameter], **options: float) -> list[dict[str, object]]:
    """Return two parameter groups with these options: one that decays, and one that does not."""
    weights = [parameter for parameter in parameters if parameter.ndim > 1]
    norms_and_biases = [parameter for parameter in parameters if parameter.ndim <= 1]
    return [dict(options, params=weights), dict(options, params=norms_and_biases, weight_decay=0.0)]


@OPTIM_WRAPPERS.register_module()
class CpuBFloat16Wrapper(OptimWrapper):
    """Mixed precision on a CPU, which MMEngine's ``AmpOptimWrapper`` refuses.

    bf16 has the range of FP32, so there is no loss scale to manage.

    Args:
        optimizer: The optimiser to wrap.
        accumulative_counts: The number of steps whose gradients are gathered for one update.
        clip_grad: MMEngine's settings for clipping gradients, or None.
    """

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def mixed_precision_wrapper() -> str:
    """Return the registered name of this device's wrapper for mixed precision, or of the FP32 one if it has none."""
    device = get_device()
    if device == "mps":
        print_log("MMEngine has no mixed precision for Apple's GPU, so training stays in FP32.", "current")
        return "OptimWrapper"
    if device != "cpu":
        return "AmpOptimWrapper"
    if hasattr(torch.cpu, "_is_avx512_bf16_supported") and torch.cpu._is_avx512_bf16_supported():
        return "CpuBFloat16Wrapper"
    print_log("This processor has no bf16 arithmetic, so training stays in FP32.", "current")
    return "OptimWrapper"


def keep_head_outputs_in_fp32(model: nn.Module) -> None:
    """Make a detector's heads return FP32. Losses and decoding follow them, and 8 bits of mantissa cannot place a box.

    Args:
        model: Any model. One with no such head is left as it is.
    """
    for name, module in model.named_modules():
        if name.endswith(("bbox_head", "rpn_head")):
            module.register_forward_hook(lambda module, inputs, outputs: _to_fp32(outputs))


def _to_fp32(value: object) -> object:
    """Convert a floating-point tensor, or all those in some nested lists and tuples."""
    if isinstance(value, list | tuple):
        return type(value)(map(_to_fp32, value))
    if isinstance(value, Tensor) and value.is_floating_point():
        return value.float()
    return value
