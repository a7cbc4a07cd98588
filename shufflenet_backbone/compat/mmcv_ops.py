"""Replaces the compiled MMCV ops that common detectors need with torchvision's.

MMCV's Python code calls these functions, so it sets their signatures. Most write into one of their arguments.
"""

import importlib.abc
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

import torch
import torchvision.ops
from torch import Tensor

_AVERAGE_POOLING = 1  # MMCV's number for this ``pool_mode``


def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    """Return the indices of the xyxy boxes kept, best first. An ``offset`` of 1 counts the far edges as inside."""
    boxes = boxes.float() + boxes.new_tensor([0, 0, offset, offset])
    return torchvision.ops.nms(boxes, scores.float(), iou_threshold)


def roi_align_forward(features: Tensor, rois: Tensor, output: Tensor, *_argmax: Tensor, **options: Any) -> None:
    """Fill ``output`` with each region's average-pooled features. Max pooling is refused."""
    if options["pool_mode"] != _AVERAGE_POOLING:
        _refuse("roi_align with pool_mode='max'")
    pooled = torchvision.ops.roi_align(
        features.float(),
        rois.float(),
        output_size=(options["aligned_height"], options["aligned_width"]),
        spatial_scale=options["spatial_scale"],
        sampling_ratio=options["sampling_ratio"],
        aligned=options["aligned"],
    )
    output.copy_(pooled)


def roi_align_backward(
    grad_output: Tensor, rois: Tensor, _y: Tensor, _x: Tensor, grad_input: Tensor, **options: Any
) -> None:
    """Fill ``grad_input`` with the gradient for the features."""
    gradient = torch.ops.torchvision._roi_align_backward(
        grad_output.float(),
        rois.float(),
        options["spatial_scale"],
        options["aligned_height"],
        options["aligned_width"],
        *grad_input.shape,
        options["sampling_ratio"],
        options["aligned"],
    )
    grad_input.copy_(gradient)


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
    if class_weights.numel() == 0:  # which is how MMCV says that there are none
        return loss
    return loss * class_weights[labels, None]


def _refuse(name: str, *args: object, **kwargs: object) -> NoReturn:
    raise NotImplementedError(
        f"{name} needs compiled mmcv. Without it, only NMS, RoIAlign and sigmoid focal loss are available."
    )


def _missing_op(name: str) -> Callable[..., NoReturn]:
    """Return a function that fails only when it is called, since MMCV looks all of its ops up on import."""
    if name.startswith("__"):
        raise AttributeError(name)
    return partial(_refuse, name)


class Loader(importlib.abc.Loader):
    """Fills ``mmcv._ext`` with these ops. Any other op can be imported, and raises when called."""

    def exec_module(self, module: ModuleType) -> None:
        ops = (nms, roi_align_forward, roi_align_backward, sigmoid_focal_loss_forward, sigmoid_focal_loss_backward)
        vars(module).update({op.__name__: op for op in ops}, __getattr__=_missing_op)
