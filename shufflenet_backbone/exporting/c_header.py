"""The header of a native export."""

import math
from collections.abc import Iterable

from ..deploy.graph import Graph
from .job import Job

_TEMPLATE = """\
/* A {task} model, in {precision}, for {target}. Link with libmodel.a and -lm. */
#ifndef MODEL_H
#define MODEL_H

#include <stdint.h>

#define MODEL_{task_macro} 1
#define MODEL_WIDTH {width}
#define MODEL_HEIGHT {height}
#define MODEL_CLASSES {classes}
#define MODEL_OUTPUTS {outputs}
#define MODEL_WORKSPACE_BYTES {workspace}

typedef {output_type} model_output;

static const char *const model_class_names[MODEL_CLASSES] = {{{names}}};
{tables}
#ifdef __cplusplus
extern "C"
#endif
/* pixels: MODEL_HEIGHT rows of MODEL_WIDTH RGB triples.
   outputs: {outputs_meaning}
   workspace: MODEL_WORKSPACE_BYTES, quickest if aligned to 64. Threads may run at once, each with its own. */
void model_run(const uint8_t *pixels, model_output outputs[MODEL_OUTPUTS], void *workspace);

#endif
"""
_DETECTION_TABLES = """
#define MODEL_LEVELS {levels}
#define MODEL_SOFTMAX {softmax}
#define MODEL_SCORE_THRESHOLD {score}f
#define MODEL_IOU_THRESHOLD {iou}
#define MODEL_MOST_CANDIDATES {candidates} /* of an image, before NMS */
#define MODEL_MOST_BOXES {boxes} /* after it */
#define MODEL_LARGEST_LOG_SCALE {largest_log_scale:.9g}

/* A level's scores are [anchor][MODEL_CLASSES + MODEL_SOFTMAX][cell] logits: for a softmax with background
   last, or else for sigmoids. Its boxes are [anchor][4][cell]. The two offsets are into the outputs. */
static const struct {{ int cells, anchors, scores, boxes; }} model_levels[MODEL_LEVELS] = {{{rows}}};
static const float model_box_stds[4] = {stds};
/* x1, y1, x2, y2 in pixels; by level, then cell, then anchor. */
static const float model_anchors[][4] = {{
{anchors}
}};
"""


def header(job: Job, graph: Graph, workspace_bytes: int) -> str:
    labels = not graph.outputs[0].dtype.is_floating_point
    if job.decoding:
        task, meaning = "detection", "the maps that model_levels describes."
    else:
        task, meaning = ("segmentation", "each pixel's class.") if labels else ("classification", "each class's logit.")
    return _TEMPLATE.format(
        task=task,
        task_macro=task.upper(),
        precision=job.precision.upper(),
        target=job.target,
        width=job.pixels.shape[3],
        height=job.pixels.shape[2],
        classes=len(job.classes),
        outputs=sum(math.prod(output.shape) for output in graph.outputs),
        workspace=-(-workspace_bytes // 64) * 64,
        output_type="uint8_t" if labels else "float",
        names=", ".join(map(_c_string, job.classes)),
        tables=_detection_tables(job, graph),
        outputs_meaning=meaning,
    )


def _detection_tables(job: Job, graph: Graph) -> str:
    if job.decoding is None:
        return ""
    sizes, levels = [math.prod(output.shape) for output in graph.outputs], len(graph.outputs) // 2
    rows = [
        (math.prod(boxes.shape[1:]), boxes.shape[0] // 4, sum(sizes[:level]), sum(sizes[: levels + level]))
        for level, boxes in enumerate(graph.outputs[levels:])
    ]
    return _DETECTION_TABLES.format(
        levels=levels,
        softmax=int(job.decoding.softmax),
        score=float(job.decoding.score_threshold),
        candidates=job.decoding.most_candidates,
        boxes=job.decoding.most_boxes,
        iou=float(job.decoding.iou_threshold),
        largest_log_scale=job.decoding.largest_log_scale,
        rows=", ".join(map(_braced, rows)),
        stds=_braced(job.decoding.stds),
        anchors=",\n".join(map(_braced, job.decoding.anchors.tolist())),
    )


def _braced(values: Iterable[float]) -> str:
    return "{" + ", ".join(f"{value:.9g}" for value in values) + "}"


def _c_string(text: str) -> str:
    """Whatever a class is called, it stays a string."""
    plain = b" -_.abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:03o}" for byte in text.encode()) + '"'
