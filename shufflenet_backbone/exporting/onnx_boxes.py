"""Box decoding and non-maximum suppression, in standard ONNX ops."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from .job import BoxDecoding
from .onnx_graph import Builder


def add_detections(
    builder: Builder, maps: Sequence[str], decoding: BoxDecoding, classes: int, size: Sequence[int]
) -> str:
    """Rows of image, class, score, x1, y1, x2, y2, with the corners as fractions of the image."""
    op, levels = builder.op, len(maps) // 2

    def by_anchor(names: Sequence[str], values: int) -> str:
        return op(
            "Concat", *(op("Reshape", op("Transpose", n, perm=[0, 2, 3, 1]), [0, -1, values]) for n in names), axis=1
        )

    def columns(name: str, start: int, stop: int, axis: int) -> str:
        return op("Slice", name, [start], [stop], [axis])

    logits = by_anchor(maps[:levels], classes + decoding.softmax)
    scores = columns(op("Softmax", logits, axis=2), 0, classes, 2) if decoding.softmax else op("Sigmoid", logits)
    scores = op("Transpose", scores, perm=[0, 2, 1])
    corners = decoding.anchors.reshape(-1, 2, 2).astype(np.float64) / list(size)[::-1]
    sizes, limit = corners[:, 1] - corners[:, 0], decoding.largest_log_scale
    deltas = op("Mul", by_anchor(maps[levels:], 4), np.array(decoding.stds, float))
    centres = op("Add", op("Mul", columns(deltas, 0, 2, 2), sizes), corners.mean(1))
    halves = op("Mul", op("Exp", op("Clip", columns(deltas, 2, 4, 2), -limit, limit)), sizes / 2)
    boxes = op("Clip", op("Concat", op("Sub", centres, halves), op("Add", centres, halves), axis=2), 0.0, 1.0)

    limits = [decoding.most_boxes], [float(decoding.iou_threshold)], [float(decoding.score_threshold)]
    kept = op("NonMaxSuppression", boxes, scores, *limits)  # rows of image, class, anchor
    return op(
        "Concat",
        op("Cast", columns(kept, 0, 2, 1), to=TensorProto.FLOAT),
        op("Reshape", op("GatherND", scores, kept), [-1, 1]),
        op("GatherND", boxes, op("Gather", kept, [0, 2], axis=1)),
        axis=1,
    )
