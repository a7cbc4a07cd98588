"""Scores boxes and applies non-maximum suppression, in standard ONNX ops."""

from collections.abc import Sequence

from onnx import TensorProto

from shufflenet_runtime.export_folder import THRESHOLD
from shufflenet_runtime.results import AnchoredBoxes

from ..onnx_builder import Builder


def by_anchor(builder: Builder, maps: Sequence[str], values_per_anchor: int) -> str:
    """Join the levels' maps into one tensor of images x anchors x values, and return its name."""
    levels = []
    for level_map in maps:
        channels_last = builder.op("Transpose", level_map, perm=[0, 2, 3, 1])
        levels.append(builder.op("Reshape", channels_last, [0, -1, values_per_anchor]))
    return builder.op("Concat", *levels, axis=1)


def add_detections(
    builder: Builder,
    score_maps: Sequence[str],
    boxes: str,
    decoder: AnchoredBoxes,
    anchor_count: int,
    class_count: int,
) -> str:
    """Add the nodes that give rows of image, class, score, x1, y1, x2, y2, and return the name of those rows.

    Args:
        builder: Receives the nodes.
        score_maps: The names of each level's logits.
        boxes: The name of every anchor's box. Here and in the rows, corners are fractions of the image.
        decoder: Has the thresholds and the limits.
        anchor_count: The number of anchors in all the levels.
        class_count: The number of classes, without background.
    """
    op = builder.op
    if decoder.softmax:
        logits = by_anchor(builder, score_maps, class_count + 1)  # background is last
        scores = builder.slice(op("Softmax", logits, axis=2), 0, class_count, axis=2)
    else:
        scores = op("Sigmoid", by_anchor(builder, score_maps, class_count))

    # A candidate is a pair of an anchor and a class.
    candidate_count = min(decoder.most_candidates, anchor_count * class_count)
    scores = op("Reshape", scores, [0, -1])
    scores, pair_numbers = builder.op_with_outputs(2, "TopK", scores, [candidate_count], axis=1)
    pair_numbers = op("Reshape", pair_numbers, [0, -1, 1])
    anchor_numbers = op("Div", pair_numbers, class_count)
    labels = op("Sub", pair_numbers, op("Mul", anchor_numbers, class_count))
    labels = op("Cast", labels, to=TensorProto.FLOAT)
    candidates = op("GatherElements", boxes, op("Concat", *[anchor_numbers] * 4, axis=2), axis=1)

    # A side is from 0 to 1, so rounding the shorter one up gives 0 for an empty box and 1 for any other.
    sides = op("Sub", builder.slice(candidates, 2, 4, axis=2), builder.slice(candidates, 0, 2, axis=2))
    scores = op("Reshape", scores, [0, -1, 1])
    has_area = op("Ceil", op("ReduceMin", sides, axes=[2]))
    scores = op("Mul", scores, has_area)

    # ONNX's limit on boxes is for each class, and ours is for each image. So ONNX is shown a single class, and the
    # boxes of each true class are moved to a place of their own, where they cannot overlap those of another.
    moved_apart = op("Add", candidates, op("Mul", labels, 2.0))
    threshold = builder.constant([float(decoder.score_threshold)], THRESHOLD)
    kept = op(  # rows of image, 0, candidate
        "NonMaxSuppression",
        moved_apart,
        op("Reshape", scores, [0, 1, -1]),
        [decoder.most_boxes],
        [float(decoder.iou_threshold)],
        threshold,
    )

    all_rows = op("Concat", labels, scores, candidates, axis=2)
    kept_rows = op("GatherND", all_rows, op("Gather", kept, [0, 2], axis=1))
    image_numbers = op("Cast", builder.slice(kept, 0, 1, axis=1), to=TensorProto.FLOAT)
    return op("Concat", image_numbers, kept_rows, axis=1)
