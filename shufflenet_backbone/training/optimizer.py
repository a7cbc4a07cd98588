"""Weight decay and mixed precision."""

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
    """A few parameter groups. MMEngine's ``paramwise_cfg`` makes one for each tensor, and steps them one by one.

    The wrapper's config may have ``backbone_lr_mult``, the backbone's share of the learning rate.
    """

    paramwise_cfg: Mapping[str, Any]

    def __call__(self, model: nn.Module) -> OptimWrapper:
        share = self.optim_wrapper_cfg.pop("backbone_lr_mult", 1)
        if self.paramwise_cfg:  # which then has the last word on every rate
            self.paramwise_cfg = dict(norm_decay_mult=0, bias_decay_mult=0) | dict(self.paramwise_cfg)
            return super().__call__(model)
        bare = model.get_submodule("module") if is_model_wrapper(model) else model
        slower = set(bare.get_submodule("backbone").parameters()) if share != 1 else set()
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        groups = _by_decay([parameter for parameter in trained if parameter not in slower])
        if slower:
            groups += _by_decay([parameter for parameter in trained if parameter in slower], lr=share * self.base_lr)
        optimizer = OPTIMIZERS.build(dict(self.optimizer_cfg, params=groups))
        return OPTIM_WRAPPERS.build({"type": "OptimWrapper", **self.optim_wrapper_cfg, "optimizer": optimizer})


def _by_decay(parameters: list[nn.Parameter], **options: float) -> list[dict[str, object]]:
    return [
        dict(options, params=[parameter for parameter in parameters if parameter.ndim > 1]),
        dict(options, params=[parameter for parameter in parameters if parameter.ndim <= 1], weight_decay=0.0),
    ]


@OPTIM_WRAPPERS.register_module()
class CpuBFloat16Wrapper(OptimWrapper):
    """``AmpOptimWrapper`` refuses a CPU. bf16 has FP32's range, so there is no loss scale to manage."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield


def mixed_precision_wrapper() -> str:
    """The registered name of the optimiser wrapper for this device; one that lacks it stays in FP32."""
    if get_device() == "mps":
        print_log("MMEngine has no mixed precision for Apple's GPU, so training stays in FP32.", "current")
        return "OptimWrapper"
    if get_device() != "cpu":
        return "AmpOptimWrapper"
    if hasattr(torch.cpu, "_is_avx512_bf16_supported") and torch.cpu._is_avx512_bf16_supported():
        return "CpuBFloat16Wrapper"
    print_log("This processor has no bf16 arithmetic, so training stays in FP32.", "current")
    return "OptimWrapper"


def keep_head_outputs_in_fp32(model: nn.Module) -> None:
    """Losses and box decoding follow the heads, and 8 bits of mantissa cannot place a box."""
    for name, module in model.named_modules():
        if name.endswith(("bbox_head", "rpn_head")):
            module.register_forward_hook(lambda module, inputs, outputs: _to_fp32(outputs))


def _to_fp32(value: object) -> object:
    if isinstance(value, list | tuple):
        return type(value)(map(_to_fp32, value))
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
