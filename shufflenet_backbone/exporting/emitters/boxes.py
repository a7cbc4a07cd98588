"""What the emitters for detectors share, however they code their boxes."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import ClassVar

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import AnchoredBoxes, Boxes, ListedBoxes, overlaps
from shufflenet_runtime.tiles import boxes as tiled_boxes

from ..job import Job, Written
from ..onnx_builder import Builder
from .emitter import Emitter, OnnxDecoding, Trial
from .onnx_boxes import add_detections, by_anchor

LARGEST_SHIFT = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.1}  # of a level's typical box, as a share of its sides
_ANCHORS_JUDGED = 8  # the most confident of each level and image
_SHORTEST_SIDE = 4  # pixels; the shift of a smaller box is measured against this
_SAME_OBJECT = 0.45  # NMS may keep either of two boxes that overlap by about this
_CANDIDATE_BYTES = 24  # the size of boxes.c's ``candidate``
_OBJECT_BYTES = 48  # the size of tiled_boxes.c's ``object``
MOST_TILED_OBJECTS = 65_536  # that the C call can join, in one image
MOST_TILED_RESULTS = 4096  # the room that the header suggests for them
_DECLARATIONS = """\
/* model_predict gives boxes in the image's own pixels, the best first. */
typedef struct {{ float x1, y1, x2, y2, score; int label; }} model_result;
#define MODEL_MOST_RESULTS {most_results}
#define MODEL_MOST_IN_A_PASS {decoder.most_boxes}
#define MODEL_SCORE_THRESHOLD {threshold}f /* the one that the export was given */

/* The rest is for decoding model_run's outputs yourself. */
#define MODEL_LEVELS {levels}
#define MODEL_CODE_SIZE {code_size}
#define MODEL_SOFTMAX {decoder.softmax:d}
#define MODEL_IOU_THRESHOLD {decoder.iou_threshold}
#define MODEL_MOST_CANDIDATES {decoder.most_candidates} /* of an image, before NMS */

/* A level's scores are [anchor][MODEL_CLASSES + MODEL_SOFTMAX][cell] logits: for a softmax with background
   last, or else for sigmoids. Its boxes are [anchor][MODEL_CODE_SIZE][cell]. The two offsets are into the outputs. */
static const struct {{ int cells, anchors, scores, boxes; }} model_levels[MODEL_LEVELS] = {{{rows}}};
{coding}
/* x1, y1, x2, y2 in the input's pixels; by level, then cell, then anchor. */
static const float model_anchors[][4] = {{
{anchors}
}};"""


class BoxEmitter(Emitter[Boxes]):
    """Writes ``AnchoredBoxes``. The network's outputs are each level's scores, and then each level's box codes."""

    c_file = "boxes.c"
    c_tiling_file = "tiled_boxes.c"
    c_result = np.dtype([("box", "f4", 4), ("score", "f4"), ("label", "i4")])
    least_agreement: ClassVar = dict(fp32=0.98, fp16=0.95, int8=0.85)
    c_threshold = "MODEL_SCORE_THRESHOLD"
    c_printing = """\
    for (const model_result *box = results; box - results < count; box++)
        printf("%.3f %.1f %.1f %.1f %.1f %s\\n", box->score, box->x1, box->y1, box->x2, box->y2,
               model_class_names[box->label]);"""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        assert isinstance(job.spec.decoder, AnchoredBoxes)
        self.decoder = job.spec.decoder
        self.levels = len(self.decoder.strides)
        self.code_size = job.graph.outputs[-1].shape[0] // len(self.decoder.first_anchors[-1])
        self._corner_limits = np.tile(job.size, 2)  # the largest x1, y1, x2 and y2

    def c_coding(self) -> str:
        """Return the header's constants for this coding. They also tell ``boxes.c`` which coding to compile."""
        raise NotImplementedError

    def onnx_corners(self, builder: Builder, codes: str, centres: np.ndarray, sizes: np.ndarray) -> tuple[str, str]:
        """Add nodes that give every box's top left and bottom right corners, and return their two names.

        Args:
            builder: Receives the nodes.
            codes: The name of a tensor of images x anchors x codes.
            centres: Each anchor's x and y, as fractions of the image.
            sizes: Each anchor's width and height, as fractions of the image.
        """
        raise NotImplementedError

    def tables(self) -> dict[str, np.ndarray]:
        return dict(anchors=self._anchors())

    def _anchors(self) -> np.ndarray:
        """Return the anchors of all the levels, as corners in the input's pixels."""
        outputs = self.job.graph.outputs
        anchors = [self.decoder.anchors(level, outputs[level].shape) for level in range(self.levels)]
        return np.concatenate(anchors).astype(np.float32)

    def c_declarations(self) -> str:
        outputs = self.job.graph.outputs
        offsets = [0, *accumulate(math.prod(output.shape) for output in outputs)]
        rows = []
        for level in range(self.levels):
            cells = math.prod(outputs[self.levels + level].shape[1:])
            anchors_per_cell = len(self.decoder.first_anchors[level])
            rows.append(c_initialiser([cells, anchors_per_cell, offsets[level], offsets[self.levels + level]]))

        most_results = self.decoder.most_boxes
        if self.job.spec.tiling:
            most_results = max(most_results, MOST_TILED_RESULTS)
        return _DECLARATIONS.format(
            decoder=self.decoder,
            most_results=most_results,
            threshold=float(self.decoder.score_threshold),
            levels=self.levels,
            rows=", ".join(rows),
            code_size=self.code_size,
            coding=self.c_coding(),
            anchors=",\n".join(map(c_initialiser, self._anchors().tolist())),
        )

    def c_scratch_bytes(self) -> int:
        return _CANDIDATE_BYTES * self.decoder.most_candidates

    def c_tiling_settings(self) -> dict[str, float]:
        return dict(
            MOST_OBJECTS=MOST_TILED_OBJECTS,
            SAME_OBJECT=tiled_boxes.SAME_OBJECT,
            PIECED_TOGETHER=tiled_boxes.PIECED_TOGETHER,
            AT_THE_EDGE=tiled_boxes.AT_THE_EDGE,
            HELD=tiled_boxes.HELD,
            NEARLY_AS_SURE=tiled_boxes.NEARLY_AS_SURE,
            FILLS_ITS_WINDOW=tiled_boxes.FILLS_ITS_WINDOW,
        )

    def c_tiling_bytes(self, window: Size) -> int:
        return _OBJECT_BYTES * MOST_TILED_OBJECTS + self.c_result.itemsize * self.decoder.most_boxes

    def most_results(self) -> int:
        return self.decoder.most_boxes

    def from_c(self, results: np.ndarray) -> Boxes:
        return Boxes(results["box"], results["score"], results["label"])

    def add_to_onnx(self, builder: Builder, maps: Sequence[str]) -> OnnxDecoding:
        score_maps = maps[: self.levels]
        code_maps = maps[self.levels :]
        anchors = self._anchors() / self._corner_limits
        sizes = anchors[:, 2:] - anchors[:, :2]
        centres = anchors[:, :2] + sizes / 2

        codes = by_anchor(builder, code_maps, self.code_size)
        corners = self.onnx_corners(builder, codes, centres, sizes)
        all_boxes = builder.op("Clip", builder.op("Concat", *corners, axis=2), 0.0, 1.0)
        rows = add_detections(builder, score_maps, all_boxes, self.decoder, len(anchors), len(self.job.spec.classes))
        return OnnxDecoding(rows, all_boxes, ListedBoxes(self.decoder.score_threshold, self.decoder.most_boxes))

    def fault_in(self, written: Written, trials: Sequence[Trial]) -> str | None:
        """Check that each level puts its boxes in the right place, even a level that finds nothing in these images."""
        shifts_by_level: list[list[np.ndarray]] = [[] for _ in range(self.levels)]
        for trial in trials:
            shifts = self._shifts(written, trial)
            first_anchor = 0
            for level in range(self.levels):
                confidences = self._confidences(level, trial.expected[level])
                most_confident = np.argsort(-confidences)[:_ANCHORS_JUDGED]
                shifts_by_level[level].append(shifts[first_anchor + most_confident])
                first_anchor += len(confidences)

        for level, level_shifts in enumerate(shifts_by_level):
            shift = np.median(level_shifts)
            if not shift <= LARGEST_SHIFT[self.job.precision]:
                return f"the export's box decoding differs from PyTorch's: level {level} is {shift:.1%} out of place"
        return None

    def _shifts(self, written: Written, trial: Trial) -> np.ndarray:
        """Return, for each anchor, how far the export moves its box's worst edge, as a share of the box's side."""
        expected = self._all_boxes(self.decoder, trial.expected)
        if written.all_boxes:
            actual = written.all_boxes(trial.pixels) * self._corner_limits
        else:
            assert isinstance(written.spec.decoder, AnchoredBoxes)
            actual = self._all_boxes(written.spec.decoder, trial.actual)
        sides = (expected[:, 2:] - expected[:, :2]).clip(_SHORTEST_SIDE)
        return (np.abs(actual - expected) / np.tile(sides, 2)).max(1)

    def _all_boxes(self, decoder: AnchoredBoxes, maps: Sequence[np.ndarray]) -> np.ndarray:
        """Return every anchor's box, in the input's pixels."""
        boxes = []
        for level, code_map in enumerate(maps[self.levels :]):
            codes = code_map.transpose(1, 2, 0).reshape(-1, self.code_size)
            boxes.append(decoder.shifted(decoder.anchors(level, code_map.shape), codes))
        return np.concatenate(boxes).clip(0, self._corner_limits)

    def _confidences(self, level: int, score_map: np.ndarray) -> np.ndarray:
        """Return, for each anchor, the logit of its likeliest class, less that of background if there is one."""
        logits_per_anchor = len(score_map) // len(self.decoder.first_anchors[level])
        logits = score_map.transpose(1, 2, 0).reshape(-1, logits_per_anchor)
        if self.decoder.softmax:
            return logits[:, :-1].max(1) - logits[:, -1]
        return logits.max(1)

    def agreement(self, expected: Sequence[Boxes], actual: Sequence[Boxes]) -> float:
        """Return the share of one side's confident boxes that the other has too, for the side where it is lower."""
        # A model that is sure of nothing in these images is still judged, on the best boxes that it has.
        best_score = max(boxes.scores.max(initial=0) for boxes in expected)
        confident = min(0.3, 0.8 * best_score)
        return min(self._share_matched(expected, actual, confident), self._share_matched(actual, expected, confident))

    def _share_matched(self, sought: Sequence[Boxes], offered: Sequence[Boxes], least_score: float) -> float:
        """Return the share of the ``sought`` boxes, from ``least_score`` up, that ``offered`` has in the same image."""
        matches: list[np.bool_] = []
        for boxes, others in zip(sought, offered, strict=True):
            confident_boxes = boxes.take(boxes.scores >= least_score)
            matches.extend(self._is_matched(confident_boxes, others))
        return float(np.mean(matches)) if matches else 1.0

    def _is_matched(self, boxes: Boxes, others: Boxes) -> np.ndarray:
        """Return, for each box, whether one of ``others`` is the same object with a score that is not far lower."""
        same_class = boxes.labels[:, None] == others.labels
        same_place = overlaps(boxes.boxes, others.boxes) >= _SAME_OBJECT
        sure_enough = others.scores >= 0.7 * boxes.scores[:, None]
        is_matched = (same_class & same_place & sure_enough).any(1)
        if len(others.scores) >= self.decoder.most_boxes:
            # The other list is full, so boxes with about the same score may have crowded this one out.
            is_matched |= others.scores.min(initial=1) >= 0.9 * boxes.scores
        return is_matched


def c_initialiser(values: Iterable[float]) -> str:
    """Return the numbers as a C initialiser, such as ``{1, 2.5}``."""
    return "{" + ", ".join(f"{value:.9g}" for value in values) + "}"
