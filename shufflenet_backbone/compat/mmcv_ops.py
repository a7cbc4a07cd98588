"""The compiled MMCV ops that common detectors need, on torchvision. They write into their arguments."""

import importlib.abc
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision.ops
from torch import Tensor


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """The indices of the xyxy boxes kept, best first. An ``offset`` of 1 counts the far edges as inside."""
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any) -> None:
    """Fill ``output`` with each region's average-pooled features. Max pooling is refused."""
    if options["pool_mode"] != 1:
        _refuse("roi_align with pool_mode='max'")
    size = options["aligned_height"], options["aligned_width"]
    sampling = options["spatial_scale"], options["sampling_ratio"], options["aligned"]
    output.copy_(torchvision.ops.roi_align(features.float(), rois.float(), size, *sampling))


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    """Fill ``grad_input`` with the gradient for the features."""
    geometry = (options["spatial_scale"], options["aligned_height"], options["aligned_width"], *grad_input.shape)
    backward = torch.ops.torchvision._roi_align_backward
    grad_input.copy_(
        backward(grad_output.float(), rois.float(), *geometry, options["sampling_ratio"], options["aligned"])
    )


def sigmoid_focal_loss_forward(
    logits: Tensor, labels: Tensor, class_weights: Tensor, output: Tensor, **options: float
) -> None:
    """Fill ``output`` with the loss for each sample and class, unreduced."""
    output.copy_(_focal_loss(logits, labels, class_weights, **options))


def sigmoid_focal_loss_backward(
    logits: Tensor, labels: Tensor, class_weights: Tensor, grad_input: Tensor, **options: float
) -> None:
    """Fill ``grad_input`` with the summed loss's gradient for the logits."""
    with torch.enable_grad():
        logits = logits.detach().requires_grad_()
        loss = _focal_loss(logits, labels, class_weights, **options).sum()
        grad_input.copy_(torch.autograd.grad(loss, logits)[0])


def _focal_loss(logits: Tensor, labels: Tensor, class_weights: Tensor, gamma: float, alpha: float) -> Tensor:
    targets = labels[:, None] == torch.arange(logits.shape[1], device=logits.device)
    loss = torchvision.ops.sigmoid_focal_loss(logits.float(), targets.float(), alpha, gamma)
    return loss * class_weights[labels, None] if class_weights.numel() else loss


def _refuse(name: str, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(
        f"{name} needs compiled mmcv. Without it, only NMS, RoIAlign and sigmoid focal loss are available."
    )


def _missing_op(name: str) -> Callable[..., NoReturn]:
    """MMCV checks for all its ops on import, so an absent one may fail only when called."""
    if name.startswith("__"):
        raise AttributeError(name)
    return partial(_refuse, name)


class Loader(importlib.abc.Loader):
    """Fills ``mmcv._ext`` with these ops. Any other op can be imported, and raises when called."""

    def exec_module(self, module: ModuleType) -> None:
        ops = (nms, roi_align_forward, roi_align_backward, sigmoid_focal_loss_forward, sigmoid_focal_loss_backward)
        vars(module).update({op.__name__: op for op in ops}, __getattr__=_missing_op)
