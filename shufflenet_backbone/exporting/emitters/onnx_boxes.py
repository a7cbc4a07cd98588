"""Box decoding and non-maximum suppression, in standard ONNX ops."""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from shufflenet_runtime.boxes import BoxDeltas
from shufflenet_runtime.export_folder import THRESHOLD

from ..onnx_graph import Builder


def add_detections(
    builder: Builder, maps: Sequence[str], decoder: BoxDeltas, anchors: np.ndarray, classes: int
) -> tuple[str, str]:
    """Rows of image, class, score, x1, y1, x2, y2; and every anchor's box. All corners are fractions of the image."""
    op, levels = builder.op, len(maps) // 2

    def by_anchor(names: Sequence[str], values: int) -> str:
        return op(
            "Concat", *(op("Reshape", op("Transpose", n, perm=[0, 2, 3, 1]), [0, -1, values]) for n in names), axis=1
        )

    def columns(name: str, start: int, stop: int, axis: int) -> str:
        return op("Slice", name, [start], [stop], [axis])

    logits = by_anchor(maps[:levels], classes + decoder.softmax)
    scores = columns(op("Softmax", logits, axis=2), 0, classes, 2) if decoder.softmax else op("Sigmoid", logits)
    corners = anchors.reshape(-1, 2, 2)
    sizes, limit = corners[:, 1] - corners[:, 0], decoder.largest_log_scale
    deltas = op("Mul", by_anchor(maps[levels:], 4), np.array(decoder.stds, float))
    deltas = op("Add", deltas, np.array(decoder.means, float)) if any(decoder.means) else deltas
    centres = op("Add", op("Mul", columns(deltas, 0, 2, 2), sizes), corners.mean(1))
    halves = op("Mul", op("Exp", op("Clip", columns(deltas, 2, 4, 2), -limit, limit)), sizes / 2)
    boxes = op("Clip", op("Concat", op("Sub", centres, halves), op("Add", centres, halves), axis=2), 0.0, 1.0)

    # ONNX limits the boxes of each class. So all are made one class, with each true one's moved out of the others' way.
    most = min(decoder.most_candidates, len(anchors) * classes)
    scores, places = builder.op_with_outputs(2, "TopK", op("Reshape", scores, [0, -1]), [most], axis=1)
    numbers = op("Div", places := op("Reshape", places, [0, -1, 1]), classes)
    labels = op("Cast", op("Sub", places, op("Mul", numbers, classes)), to=TensorProto.FLOAT)
    candidates = op("GatherElements", boxes, op("Concat", *[numbers] * 4, axis=2), axis=1)
    sides = op("Sub", columns(candidates, 2, 4, 2), columns(candidates, 0, 2, 2))
    scores = op("Mul", op("Reshape", scores, [0, -1, 1]), op("Ceil", op("ReduceMin", sides, axes=[2])))  # 0 if empty
    apart = op("Add", candidates, op("Mul", labels, 2.0))

    limits = (
        [decoder.most_boxes],
        [float(decoder.iou_threshold)],
        builder.constant([float(decoder.score_threshold)], THRESHOLD),
    )
    kept = op("NonMaxSuppression", apart, op("Reshape", scores, [0, 1, -1]), *limits)  # rows of image, 0, candidate
    found = op("GatherND", op("Concat", labels, scores, candidates, axis=2), op("Gather", kept, [0, 2], axis=1))
    return op("Concat", op("Cast", columns(kept, 0, 1, 1), to=TensorProto.FLOAT), found, axis=1), boxes
