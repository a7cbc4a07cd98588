"""A detector's mistakes, and its results in COCO's format."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet.structures.bbox import get_box_tensor
from mmengine.structures import BaseDataElement

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.images.drawing import fitted
from shufflenet_runtime.results import Boxes

from ..atomic import write_atomically
from ..tasks.report import LARGEST_PICTURE, NOTHING, WORST_SHOWN, Example, Report, Reporter, precision_curve
from . import mistakes
from .dataset import BoxData
from .mistakes import Judged, judge

_ERRORS = {
    "wrong class": mistakes.WRONG_CLASS,
    "loose": mistakes.LOOSE,
    "duplicate": mistakes.DUPLICATE,
    "background": mistakes.BACKGROUND,
}


class BoxReporter(Reporter[tuple[str, Judged]]):
    """Reports a detector's mistakes. It needs ``"truth"`` among the pipeline's ``meta_keys``."""

    writes_results = True

    @staticmethod
    def truth_of(sample: BaseDataElement) -> Boxes:
        truth = sample.gt_instances
        return Boxes(get_box_tensor(truth.bboxes).numpy(), np.full(len(truth), np.nan), truth.labels.numpy())

    def outcome_of(self, sample: dict[str, Any]) -> tuple[str, Judged]:
        instances = sample["pred_instances"]
        found = Boxes(*(instances[field].cpu().numpy() for field in ("bboxes", "scores", "labels")))
        return sample["img_path"], judge(sample["truth"], found)

    def summarise(self, outcomes: Sequence[tuple[str, Judged]]) -> Report:
        if self.results_file:
            self._write_results(outcomes, self.results_file)
        kept = [(path, judged.above(self.score_threshold)) for path, judged in outcomes]
        errors = [_errors(judged) for _, judged in kept]
        worst = [row for row, of_image in enumerate(errors) if of_image.total()]
        worst.sort(key=lambda row: -errors[row].total())
        return Report(
            unit="objects",
            method=f"Boxes count if they score over {self.score_threshold:g}, and are right at an IoU of "
            f"{mistakes.MATCHING:g}. A loose box has the right class but overlaps less. A duplicate fits an object "
            "that a surer box found. An object is missed if no box, even a wrong one, is an attempt at it. The matrix "
            "below pairs each object with one box at most, and counts the rest against nothing.",
            confusion=Counter(pair for _, judged in kept for pair in _confusions(judged)),
            worst=[_example(*kept[row], errors[row]) for row in worst[:WORST_SHOWN]],
            errors={kind: sum(of_image[kind] for of_image in errors) for kind in ("missed", *_ERRORS)},
            curves=_curves([judged for _, judged in outcomes]),
            draw=_draw_small,
        )

    def _write_results(self, outcomes: Sequence[tuple[str, Judged]], file: Path) -> None:
        """Write COCO's results file. In data that has no ids, an image's is its stem and a class's is its label."""
        data = self.data
        assert isinstance(data, BoxData)
        class_ids: Sequence[int | str | None] = range(len(data.classes))
        if data.class_ids:
            class_ids = [data.class_ids.get(name) for name in data.classes]
        rows = []
        for path, judged in outcomes:
            stem = Path(path).stem
            image_id = data.image_ids.get(path, int(stem) if stem.isdecimal() else stem)
            corners, scores, labels = judged.found
            corners_and_sides = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
            boxes = corners_and_sides.astype(float).round(3).tolist()
            for box, score, label in zip(boxes, scores.tolist(), labels.tolist(), strict=True):
                if class_ids[label] is not None:
                    rows.append(dict(image_id=image_id, category_id=class_ids[label], bbox=box, score=round(score, 6)))
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps(rows).encode())


def _errors(judged: Judged) -> Counter[str]:
    """Count an image's errors by kind, leaving out the kinds that it has none of."""
    counts = dict(missed=len(judged.missed()))
    counts |= {name: int((judged.kinds == kind).sum()) for name, kind in _ERRORS.items()}
    return Counter({name: count for name, count in counts.items() if count})


def _confusions(judged: Judged) -> list[tuple[int, int]]:
    """Return pairs of a true and a predicted label, in which each object and each detection appears once.

    A detection of the wrong class is paired with its object, unless another detection found that rightly.
    """
    true_labels = judged.objects["label"].tolist()
    rightly_found = judged.meant[judged.kinds == mistakes.RIGHT].tolist()
    unpaired = set(range(len(true_labels))) - set(rightly_found)
    detections = zip(judged.kinds.tolist(), judged.meant.tolist(), judged.found.labels.tolist(), strict=True)
    pairs = []
    for kind, meant, label in detections:
        if kind == mistakes.RIGHT or (kind == mistakes.WRONG_CLASS and meant in unpaired):
            unpaired.discard(meant)
            pairs.append((true_labels[meant], label))
        elif kind != mistakes.IN_A_CROWD:
            pairs.append((NOTHING, label))
    return pairs + [(true_labels[row], NOTHING) for row in unpaired]


def _example(path: str, judged: Judged, errors: Counter[str]) -> Example:
    truth = Boxes(judged.objects["box"], np.full(len(judged.objects), np.nan), judged.objects["label"])
    return Example(path, ", ".join(f"{count} {kind}" for kind, count in errors.most_common()), truth, judged.found)


def _draw_small(found: Boxes, image: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    """Draw boxes on a copy of their image that fits the page."""
    small = fitted(image, LARGEST_PICTURE)
    scale_x, scale_y = np.divide(small.size, Size.of_shape(image.shape))
    scaled = found._replace(boxes=found.boxes * [scale_x, scale_y, scale_x, scale_y])
    return scaled.draw(small, classes)


def _curves(images: Sequence[Judged]) -> dict[int, list[float]]:
    """Return the precision curve of each class that some image has."""
    scores = np.concatenate([image.found.scores for image in images])
    labels = np.concatenate([image.found.labels for image in images])
    kinds = np.concatenate([image.kinds for image in images])
    true_labels = np.concatenate([image.objects["label"] for image in images])
    curves = {}
    for label, total in Counter(true_labels.tolist()).items():
        counts = (labels == label) & (kinds != mistakes.IN_A_CROWD)
        curves[label] = precision_curve(scores[counts], kinds[counts] == mistakes.RIGHT, total)
    return curves
