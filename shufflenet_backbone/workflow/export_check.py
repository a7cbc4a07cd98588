"""Comparing an export with PyTorch: its maps, and the results that a user gets from them."""

import copy
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torchvision.ops import box_iou

from ..errors import InputError
from ..exporting.job import ALL_BOXES, DETECTIONS, Job, Written

LEAST_AGREEMENT = {"fp32": 0.98, "fp16": 0.95, "int8": 0.75}
LARGEST_DIFFERENCE = {"fp32": 1e-3, "fp16": 0.05, "int8": 0.5}  # of the maps, as a share of their root mean square
LARGEST_SHIFT = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.1}  # of a level's typical box, as a share of its sides
_ANCHORS_JUDGED = 8  # the most confident of each level and image
_SAME_OBJECT = 0.45  # NMS may keep either of two boxes that overlap by about this


class Verdict(NamedTuple):
    agreement: float  # of the final results, from 0 to 1
    difference: float  # of the maps, or the share of a mask's pixels


class _Trial(NamedTuple):
    wanted: list[Tensor]
    found: list[Tensor]
    decoded: dict[str, np.ndarray]  # what an export that decodes boxes made of ``found``


def check_export(job: Job, written: Written, images: Sequence[Tensor]) -> Verdict:
    """Raise unless the export gives what the model does."""
    trials = []
    for pixels in images:
        outputs = (written.probe or written.run)(pixels)
        decoded = {name: outputs.pop(name) for name in (DETECTIONS, ALL_BOXES) if name in outputs}
        wanted = job.model.network(pixels) if "labels" in outputs else job.model.scores(pixels)
        trials.append(_Trial(tree_leaves(wanted), [torch.tensor(each) for each in outputs.values()], decoded))

    sides = [trial.wanted for trial in trials], [trial.found for trial in trials]
    wanted, found = (torch.cat([each.flatten() for maps in side for each in maps]) for side in sides)
    if wanted.is_floating_point():
        difference = ((found - wanted).square().mean() / wanted.square().mean()).sqrt().item()
    else:
        difference = (found != wanted).float().mean().item()
    if not difference <= LARGEST_DIFFERENCE[job.precision]:
        _refuse(job, f"the export differs from PyTorch by {difference:.2g}")

    if job.decoding:
        _check_levels(job, trials)
        agreement = _box_agreement(job, trials)
    elif trials[0].wanted[0].ndim == 2:
        agreement = _class_agreement(*(torch.cat([logits for (logits,) in side]) for side in sides))
    else:
        agreement = _mask_agreement(*([_labels(output, job) for (output,) in side] for side in sides))
    if not agreement >= LEAST_AGREEMENT[job.precision]:
        _refuse(job, f"on {len(images)} images, the export's results agree with PyTorch's only {agreement:.0%}")
    return Verdict(agreement, difference)


def _refuse(job: Job, cause: str) -> None:
    advice = ". Calibrate on more typical images, or fine-tune with --qat" * (job.precision == "int8")
    raise InputError(f"{cause}, so nothing was written{advice}")


def _class_agreement(wanted: Tensor, found: Tensor) -> float:
    """How likely PyTorch finds the export's answer, beside its own. Swapping two that nearly tie costs little."""
    chances = wanted.softmax(1)
    return (chances.gather(1, found.view_as(wanted).argmax(1, True)).sum() / chances.amax(1).sum()).item()


def _labels(output: Tensor, job: Job) -> Tensor:
    if output.is_floating_point():
        output = functional.interpolate(output, job.pixels.shape[2:], mode="bilinear").argmax(1)
    return output.flatten().long()


def _mask_agreement(wanted: list[Tensor], found: list[Tensor]) -> float:
    """The mean IoU of the classes, in which one of a few stray pixels counts for little."""
    first, second = torch.cat(wanted), torch.cat(found)
    shared, *totals = (labels.bincount(minlength=256) for labels in (first[first == second], first, second))
    unions = totals[0] + totals[1] - shared
    weights = (unions / (0.01 * len(first))).clamp(max=1)
    return ((weights * shared / unions.clamp(1)).sum() / weights.sum()).item()


def _check_levels(job: Job, trials: Sequence[_Trial]) -> None:
    """Each level must place its boxes rightly, even one that finds nothing in these images."""
    from ..detection.decoding import by_anchor  # which imports MMDet, so only for a detector

    assert job.decoding is not None
    head, levels = job.model.bbox_head, len(trials[0].wanted) // 2
    size = torch.tensor(job.pixels.shape[:1:-1]).repeat(2)
    shifts: list[list[Tensor]] = [[] for _ in range(levels)]
    for wanted, found, decoded in trials:
        true = head.bbox_coder.decode(head.anchors_for(wanted[:levels]), by_anchor(wanted[levels:], 4)[0])
        if decoded:
            own = torch.tensor(decoded[ALL_BOXES][0]) * size
        else:
            own = head.bbox_coder.decode(torch.tensor(job.decoding.anchors), by_anchor(found[levels:], 4)[0])
        true, own = (boxes.clamp(0).minimum(size) for boxes in (true, own))
        moved = ((own - true).abs() / (true[:, 2:] - true[:, :2]).clamp(4).repeat(1, 2)).amax(1)
        logits = [by_anchor([level], head.cls_out_channels)[0] for level in wanted[:levels]]
        for level, (scores, part) in enumerate(zip(logits, moved.split([*map(len, logits)]), strict=True)):
            leads = scores[:, : head.num_classes].amax(1) - scores[:, -1] * head.has_background
            shifts[level].append(part[leads.topk(min(_ANCHORS_JUDGED, len(leads))).indices])
    for level, parts in enumerate(shifts):
        if not (shift := torch.cat(parts).median()) <= LARGEST_SHIFT[job.precision]:
            _refuse(job, f"the export's box decoding differs from PyTorch's: level {level} is {shift:.1%} out of place")


def _box_agreement(job: Job, trials: Sequence[_Trial]) -> float:
    """The share of each side's confident boxes that the other has too, whichever is less."""
    head = copy.copy(job.model.bbox_head)
    head.test_cfg = dict(head.test_cfg, score_thr=0)

    def rows_of(maps: list[Tensor]) -> Tensor:
        (found,) = head.decode(maps[: len(maps) // 2], maps[len(maps) // 2 :], job.pixels.shape[2:], [(1, 1)])
        return torch.tensor(np.column_stack([found.labels, found.scores, found.boxes])).float()

    wanted = [rows_of(trial.wanted) for trial in trials]
    found = [
        torch.tensor(trial.decoded[DETECTIONS][:, 1:]) if trial.decoded else rows_of(trial.found) for trial in trials
    ]
    # A model that is sure of nothing here is still judged, on the best that it has.
    confident = min(0.3, 0.8 * torch.cat([torch.zeros(1, 6), *wanted])[:, 1].max().item())
    shares = []
    for side, other_side in ((wanted, found), (found, wanted)):
        matched = []
        for rows, others in zip(side, other_side, strict=True):
            rows = rows[rows[:, 1] >= confident]
            alike = (rows[:, None, 0] == others[:, 0]) & (others[:, 1] >= 0.7 * rows[:, None, 1])
            crowded_out = len(others) >= head.test_cfg["max_per_img"] and others[:, 1].min() >= 0.9 * rows[:, 1]
            matched.append((alike & (box_iou(rows[:, 2:], others[:, 2:]) >= _SAME_OBJECT)).any(1) | crowded_out)
        shares.append(torch.cat(matched).float().mean().nan_to_num(1).item())
    return min(shares)
