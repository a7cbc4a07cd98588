"""Scoring and non-maximum suppression, in standard ONNX ops."""

from collections.abc import Sequence

from onnx import TensorProto

from shufflenet_runtime.export_folder import THRESHOLD
from shufflenet_runtime.results import AnchoredBoxes

from ..onnx_graph import Builder


def by_anchor(builder: Builder, maps: Sequence[str], values: int) -> str:
    """Images x the anchors of all the levels x values."""
    op = builder.op
    return op("Concat", *(op("Reshape", op("Transpose", n, perm=[0, 2, 3, 1]), [0, -1, values]) for n in maps), axis=1)


def add_detections(
    builder: Builder, score_maps: Sequence[str], boxes: str, decoder: AnchoredBoxes, anchors: int, classes: int
) -> str:
    """Rows of image, class, score, x1, y1, x2, y2, given every anchor's box. All corners are fractions of the image."""
    op = builder.op

    def columns(name: str, start: int, stop: int, axis: int) -> str:
        return op("Slice", name, [start], [stop], [axis])

    logits = by_anchor(builder, score_maps, classes + decoder.softmax)
    scores = columns(op("Softmax", logits, axis=2), 0, classes, 2) if decoder.softmax else op("Sigmoid", logits)

    # ONNX limits the boxes of each class. So all are made one class, with each true one's moved out of the others' way.
    most = min(decoder.most_candidates, anchors * classes)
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
    return op("Concat", op("Cast", columns(kept, 0, 1, 1), to=TensorProto.FLOAT), found, axis=1)
