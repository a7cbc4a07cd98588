"""A detector's mistakes, and its results in COCO's format."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.registry import METRICS

from shufflenet_runtime.results import Boxes

from ..atomic import write_atomically
from ..tasks.report import NOTHING, WORST_SHOWN, Example, Report, Reporter, precision_curve
from . import mistakes
from .dataset import BoxData
from .mistakes import Judged, judge

_ERRORS = {
    "wrong class": mistakes.WRONG_CLASS,
    "loose": mistakes.LOOSE,
    "duplicate": mistakes.DUPLICATE,
    "background": mistakes.BACKGROUND,
}


@METRICS.register_module()
class BoxReporter(Reporter[tuple[str, Judged]]):
    """Needs ``"truth"`` among the pipeline's ``meta_keys``."""

    def outcome_of(self, sample: dict[str, Any]) -> tuple[str, Judged]:
        found = Boxes(*(sample["pred_instances"][field].cpu().numpy() for field in ("bboxes", "scores", "labels")))
        return sample["img_path"], judge(sample["truth"], found)

    def summarise(self, outcomes: Sequence[tuple[str, Judged]]) -> Report:
        if self.results_file:
            self._write_results(outcomes, self.results_file)
        kept = [(path, judged.above(self.score_threshold)) for path, judged in outcomes]
        errors = [_errors(judged) for _, judged in kept]
        worst = sorted((row for row, each in enumerate(errors) if each.total()), key=lambda row: -errors[row].total())
        return Report(
            unit="objects",
            method=f"Boxes count if they score over {self.score_threshold:g}, and are right at an IoU of "
            f"{mistakes.MATCHING:g}. A loose box has the right class but overlaps less. A duplicate fits an object "
            "that a surer box found. An object is missed if no box, even a wrong one, is an attempt at it. The matrix "
            "below pairs each object with one box at most, and counts the rest against nothing.",
            confusion=Counter(pair for _, judged in kept for pair in _confusions(judged)),
            worst=[_example(*kept[row], errors[row]) for row in worst[:WORST_SHOWN]],
            errors={kind: sum(each[kind] for each in errors) for kind in ("missed", *_ERRORS)},
            curves=_curves([judged for _, judged in outcomes]),
        )

    def _write_results(self, outcomes: Sequence[tuple[str, Judged]], file: Path) -> None:
        """Data that has no ids gets its images' stems, as numbers if they are, and its labels."""
        assert isinstance(self.data, BoxData)
        class_ids = [
            self.data.class_ids.get(name, None if self.data.class_ids else label)
            for label, name in enumerate(self.data.classes)
        ]
        rows = []
        for path, (found, *_) in outcomes:
            image = self.data.image_ids.get(path, int(stem) if (stem := Path(path).stem).isdecimal() else stem)
            sized = (
                np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]]).astype(float).round(3).tolist()
            )
            rows += [
                dict(image_id=image, category_id=class_ids[label], bbox=box, score=round(score, 6))
                for box, score, label in zip(sized, found.scores.tolist(), found.labels.tolist(), strict=True)
                if class_ids[label] is not None
            ]
        file.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(file, json.dumps(rows).encode())


def _errors(judged: Judged) -> Counter[str]:
    return +Counter(
        dict(missed=len(judged.missed())) | {name: int((judged.kinds == kind).sum()) for name, kind in _ERRORS.items()}
    )


def _confusions(judged: Judged) -> list[tuple[int, int]]:
    """Each object once, and each detection once. A wrong class is paired with its object unless that was found too."""
    labels, pairs = judged.objects["label"].tolist(), []
    unfound = set(range(len(labels))) - set(judged.meant[judged.kinds == mistakes.RIGHT].tolist())
    for kind, meant, label in zip(
        judged.kinds.tolist(), judged.meant.tolist(), judged.found.labels.tolist(), strict=True
    ):
        if kind == mistakes.RIGHT or (kind == mistakes.WRONG_CLASS and meant in unfound):
            unfound.discard(meant)
            pairs.append((labels[meant], label))
        elif kind != mistakes.IN_A_CROWD:
            pairs.append((NOTHING, label))
    return pairs + [(labels[each], NOTHING) for each in unfound]


def _example(path: str, judged: Judged, errors: Counter[str]) -> Example:
    truth = Boxes(judged.objects["box"], np.full(len(judged.objects), np.nan), judged.objects["label"])
    return Example(path, ", ".join(f"{count} {kind}" for kind, count in errors.most_common()), truth, judged.found)


def _curves(images: Sequence[Judged]) -> dict[int, list[float]]:
    columns = zip(
        *((each.found.scores, each.found.labels, each.kinds, each.objects["label"]) for each in images), strict=True
    )
    scores, labels, kinds, truths = map(np.concatenate, columns)
    curves = {}
    for label, total in Counter(truths.tolist()).items():
        own = (labels == label) & (kinds != mistakes.IN_A_CROWD)
        curves[label] = precision_curve(scores[own], kinds[own] == mistakes.RIGHT, total)
    return curves
