"""An export's ``model.json``, of any format version."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from .errors import FileError
from .geometry import Size
from .spec import Json, ModelSpec, part_from_json

DESCRIPTION = "model.json"
FORMAT_VERSION = 3  # which added SmoothStretch and tiles
DETECTIONS = "detections"  # the output of an ONNX file that decodes its boxes
THRESHOLD = "score_threshold"  # and the constant in it that holds their least score
_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Library:
    """A native export's shared library."""

    name: str  # which its symbols start with
    target: str
    workspace_bytes: int
    thread_counts: list[int]  # that it has a plan for
    crc32: int  # of the file. Loading one that was cut short would kill the process


@dataclass(frozen=True)
class ExportFolder:
    """What a folder says of itself."""

    path: Path
    version: int
    format: str
    spec: ModelSpec
    size: Size
    shapes: dict[str, tuple[int, ...]]  # of each output, at that size
    dtypes: dict[str, np.dtype]
    library: Library | None

    @classmethod
    def read(cls, folder: str | Path) -> "ExportFolder":
        """Raise ``FileError`` unless the folder describes a model that this release understands."""
        file = Path(folder, DESCRIPTION)
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:
            raise FileError(folder, f"is not the folder that `shufflenet export` wrote, with its {DESCRIPTION}")
        try:
            content = json.loads(file.read_bytes())
            if (version := content["format_version"]) not in range(1, FORMAT_VERSION + 1):
                raise FileError(file, f"has format version {version!r}; upgrade shufflenet-runtime to read it")
            if version == 1:
                content |= _task_and_decoder_of_version_1(content, file.parent)
            spec, outputs = ModelSpec.from_json(content), content["outputs"]
            return cls(
                file.parent,
                version,
                content["format"],
                spec,
                Size(int(content["input"]["width"]), int(content["input"]["height"])),
                {name: tuple(map(int, outputs[name]["shape"])) for name in spec.outputs},
                {name: np.dtype(outputs[name]["dtype"]) for name in spec.outputs},
                part_from_json(Library, content["library"]) if "library" in content else None,
            )
        except FileError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError) as error:
            raise FileError(file, f"is damaged, or is not an export's description ({error!r:.200})") from None


def _task_and_decoder_of_version_1(content: Json, folder: Path) -> Json:
    """It left both to be told from the outputs, and kept a detector's anchors with the sample's results."""
    shapes, boxes = [output["shape"] for output in content["outputs"].values()], content["boxes"]
    if boxes is None and len(shapes[0]) == 2:
        return dict(task="classification", decoder=dict(type="TopK"))
    if boxes is None:
        return dict(task="segmentation", decoder=dict(type="Argmax"))
    if DETECTIONS in content["outputs"]:
        limits = {key: boxes[key] for key in ("score_threshold", "most_boxes")}
        return dict(task="detection", decoder=dict(type="ListedBoxes", **limits))

    with np.load(folder / "expected.npz") as stored:
        anchors, strides, first_anchors = stored["anchors"], [], []
    for _, channels, rows, columns in shapes[len(shapes) // 2 :]:
        level, anchors = np.split(anchors, [rows * columns * channels // 4])
        level = level.reshape(rows, columns, -1, 4)
        span = level[-1, -1, 0, :2] - level[0, 0, 0, :2]
        strides.append((span / np.maximum([columns - 1, rows - 1], 1)).tolist())
        first_anchors.append(level[0, 0].tolist())
    unstated = dict(most_candidates=1000, largest_log_scale=float(np.log(1000 / 16)), means=[0] * 4)
    decoder = dict(type="BoxDeltas", **unstated | boxes, strides=strides, first_anchors=first_anchors)
    return dict(task="detection", decoder=decoder)
