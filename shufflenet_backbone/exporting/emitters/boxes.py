"""Boxes from anchors, whatever their coding."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import ClassVar

import numpy as np

from shufflenet_runtime.geometry import Size
from shufflenet_runtime.results import AnchoredBoxes, Boxes, ListedBoxes, overlaps
from shufflenet_runtime.tiles import boxes as tiled_boxes

from ..job import Job, Written
from ..onnx_graph import Builder
from .emitter import Emitter, OnnxDecoding, Trial
from .onnx_boxes import add_detections, by_anchor

LARGEST_SHIFT = {"fp32": 1e-3, "fp16": 0.02, "int8": 0.1}  # of a level's typical box, as a share of its sides
_ANCHORS_JUDGED = 8  # the most confident of each level and image
_SAME_OBJECT = 0.45  # NMS may keep either of two boxes that overlap by about this
_CANDIDATE_BYTES = 24
_OBJECT_BYTES = 48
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
    """For ``AnchoredBoxes``."""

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
        self.decoder, self.levels = job.spec.decoder, len(job.spec.decoder.strides)
        self.code_size = job.graph.outputs[-1].shape[0] // len(self.decoder.first_anchors[-1])

    def c_coding(self) -> str:
        """The header's constants for the coding, by which ``boxes.c`` also knows it."""
        raise NotImplementedError

    def onnx_corners(self, builder: Builder, codes: str, centres: np.ndarray, sizes: np.ndarray) -> tuple[str, str]:
        """The top left and bottom right corners, from images x anchors x codes."""
        raise NotImplementedError

    def tables(self) -> dict[str, np.ndarray]:
        outputs = self.job.graph.outputs
        anchors = [self.decoder.anchors(level, outputs[level].shape) for level in range(self.levels)]
        return dict(anchors=np.concatenate(anchors).astype(np.float32))

    def c_declarations(self) -> str:
        starts = [0, *accumulate(math.prod(output.shape) for output in self.job.graph.outputs)]
        rows = [
            (
                math.prod(boxes.shape[1:]),
                len(self.decoder.first_anchors[level]),
                starts[level],
                starts[self.levels + level],
            )
            for level, boxes in enumerate(self.job.graph.outputs[self.levels :])
        ]
        return _DECLARATIONS.format(
            decoder=self.decoder,
            most_results=max(self.decoder.most_boxes, MOST_TILED_RESULTS if self.job.spec.tiling else 0),
            threshold=float(self.decoder.score_threshold),
            levels=self.levels,
            rows=", ".join(map(braced, rows)),
            code_size=self.code_size,
            coding=self.c_coding(),
            anchors=",\n".join(map(braced, self.tables()["anchors"].tolist())),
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
        anchors = self.tables()["anchors"] / np.tile(self.job.size, 2)
        codes, sizes = by_anchor(builder, maps[self.levels :], self.code_size), anchors[:, 2:] - anchors[:, :2]
        corners = self.onnx_corners(builder, codes, anchors[:, :2] + sizes / 2, sizes)
        all_boxes = builder.op("Clip", builder.op("Concat", *corners, axis=2), 0.0, 1.0)
        rows = add_detections(
            builder, maps[: self.levels], all_boxes, self.decoder, len(anchors), len(self.job.spec.classes)
        )
        return OnnxDecoding(rows, all_boxes, ListedBoxes(self.decoder.score_threshold, self.decoder.most_boxes))

    def fault_in(self, written: Written, trials: Sequence[Trial]) -> str | None:
        """Each level must place its boxes rightly, even one that finds nothing in these images."""
        size, shifts = np.tile(self.job.size, 2), []
        for pixels, wanted, found in trials:
            true = self._all_boxes(self.decoder, wanted)
            if written.all_boxes:
                own = written.all_boxes(pixels) * size
            else:
                assert isinstance(written.spec.decoder, AnchoredBoxes)
                own = self._all_boxes(written.spec.decoder, found)
            moved = (np.abs(own - true) / np.tile((true[:, 2:] - true[:, :2]).clip(4), 2)).max(1)
            leads = [self._leads(level, wanted[level]) for level in range(self.levels)]
            by_level = zip(np.split(moved, np.cumsum(list(map(len, leads)))[:-1]), leads, strict=True)
            shifts.append([part[np.argsort(-lead)[:_ANCHORS_JUDGED]] for part, lead in by_level])
        for level, parts in enumerate(zip(*shifts, strict=True)):
            if not (shift := np.median(parts)) <= LARGEST_SHIFT[self.job.precision]:
                return f"the export's box decoding differs from PyTorch's: level {level} is {shift:.1%} out of place"
        return None

    def _all_boxes(self, decoder: AnchoredBoxes, maps: Sequence[np.ndarray]) -> np.ndarray:
        boxes = [
            decoder.shifted(decoder.anchors(level, codes.shape), codes.transpose(1, 2, 0).reshape(-1, self.code_size))
            for level, codes in enumerate(maps[self.levels :])
        ]
        return np.concatenate(boxes).clip(0, np.tile(self.job.size, 2))

    def _leads(self, level: int, logits: np.ndarray) -> np.ndarray:
        """Of each anchor's likeliest class over background."""
        logits = logits.transpose(1, 2, 0).reshape(-1, len(logits) // len(self.decoder.first_anchors[level]))
        return logits[:, :-1].max(1) - logits[:, -1] if self.decoder.softmax else logits.max(1)

    def agreement(self, wanted: Sequence[Boxes], found: Sequence[Boxes]) -> float:
        """The share of each side's confident boxes that the other has too, whichever is less."""
        # A model that is sure of nothing here is still judged, on the best that it has.
        confident = min(0.3, 0.8 * max(boxes.scores.max(initial=0) for boxes in wanted))

        def matched(own: Boxes, other: Boxes) -> np.ndarray:
            own = own.take(own.scores >= confident)
            alike = (own.labels[:, None] == other.labels) & (other.scores >= 0.7 * own.scores[:, None])
            full = len(other.scores) >= self.decoder.most_boxes
            crowded_out = full & (other.scores.min(initial=1) >= 0.9 * own.scores)
            return (alike & (overlaps(own.boxes, other.boxes) >= _SAME_OBJECT)).any(1) | crowded_out

        both_ways = (np.concatenate(list(map(matched, *sides))) for sides in ((wanted, found), (found, wanted)))
        return min(float(each.mean()) if len(each) else 1.0 for each in both_ways)


def braced(values: Iterable[float]) -> str:
    """A C initialiser."""
    return "{" + ", ".join(f"{value:.9g}" for value in values) + "}"
