"""Box decoding and non-maximum suppression, in standard ONNX ops."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from .job import BoxDecoding
from .onnx_graph import Builder


def add_detections(
    builder: Builder, maps: Sequence[str], decoding: BoxDecoding, classes: int, size: Sequence[int]
) -> tuple[str, str]:
    """Rows of image, class, score, x1, y1, x2, y2; and every anchor's box. Corners are fractions of the image."""
    op, levels = builder.op, len(maps) // 2

    def by_anchor(names: Sequence[str], values: int) -> str:
        return op(
            "Concat", *(op("Reshape", op("Transpose", n, perm=[0, 2, 3, 1]), [0, -1, values]) for n in names), axis=1
        )

    def columns(name: str, start: int, stop: int, axis: int) -> str:
        return op("Slice", name, [start], [stop], [axis])

    logits = by_anchor(maps[:levels], classes + decoding.softmax)
    scores = columns(op("Softmax", logits, axis=2), 0, classes, 2) if decoding.softmax else op("Sigmoid", logits)
    corners = decoding.anchors.reshape(-1, 2, 2).astype(np.float64) / list(size)[::-1]
    sizes, limit = corners[:, 1] - corners[:, 0], decoding.largest_log_scale
    deltas = op("Mul", by_anchor(maps[levels:], 4), np.array(decoding.stds, float))
    centres = op("Add", op("Mul", columns(deltas, 0, 2, 2), sizes), corners.mean(1))
    halves = op("Mul", op("Exp", op("Clip", columns(deltas, 2, 4, 2), -limit, limit)), sizes / 2)
    boxes = op("Clip", op("Concat", op("Sub", centres, halves), op("Add", centres, halves), axis=2), 0.0, 1.0)

    # ONNX limits the boxes of each class. So all are made one class, with each true one's moved out of the others' way.
    most = min(decoding.most_candidates, len(decoding.anchors) * classes)
    scores, places = builder.op_with_outputs(2, "TopK", op("Reshape", scores, [0, -1]), [most], axis=1)
    anchors = op("Div", places := op("Reshape", places, [0, -1, 1]), classes)
    labels = op("Cast", op("Sub", places, op("Mul", anchors, classes)), to=TensorProto.FLOAT)
    candidates = op("GatherElements", boxes, op("Concat", *[anchors] * 4, axis=2), axis=1)
    sides = op("Sub", columns(candidates, 2, 4, 2), columns(candidates, 0, 2, 2))
    scores = op("Mul", op("Reshape", scores, [0, -1, 1]), op("Ceil", op("ReduceMin", sides, axes=[2])))  # 0 if empty
    apart = op("Add", candidates, op("Mul", labels, 2.0))

    limits = [decoding.most_boxes], [float(decoding.iou_threshold)], [float(decoding.score_threshold)]
    kept = op("NonMaxSuppression", apart, op("Reshape", scores, [0, 1, -1]), *limits)  # rows of image, 0, candidate
    found = op("GatherND", op("Concat", labels, scores, candidates, axis=2), op("Gather", kept, [0, 2], axis=1))
    return op("Concat", op("Cast", columns(kept, 0, 1, 1), to=TensorProto.FLOAT), found, axis=1), boxes
