"""An export's ``model.json``, of any format version."""

import json
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .errors import FileError
from .geometry import Size
from .results.box_decoders import AnchoredBoxes
from .spec import Json, ModelSpec, part_from_json

DESCRIPTION = "model.json"
FORMAT_VERSION = 4  # which added the checksums, and padding
DETECTIONS = "detections"  # the output of an ONNX file that decodes its boxes
THRESHOLD = "score_threshold"  # and the constant in it that holds their least score
_MOST_BYTES = 64 << 20
_FIXED_BY_THE_NETWORK = ("format", "task", "input", "outputs", "decoder", "library", "files")
_COPY_AGAIN = "is incomplete, or has changed since it was exported; copy the whole folder again"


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
    files: dict[str, int] = field(default_factory=dict)  # the CRC-32 of each that holds the network, by name

    def read_file(self, name: str) -> bytes:
        """The content of one of its files. Raise ``FileError`` unless that is as it was exported."""
        try:
            content = (self.path / name).read_bytes()
        except OSError as error:
            raise FileError(self.path / name, f"cannot be loaded: {error.strerror}") from None
        if name in self.files and zlib.crc32(content) != self.files[name]:
            raise FileError(self.path / name, _COPY_AGAIN)
        return content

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
            library = part_from_json(Library, content["library"]) if "library" in content else None
            files = {f"lib{library.name}.so": library.crc32} if library else dict(content.get("files", {}))
            export = cls(
                file.parent,
                version,
                content["format"],
                spec,
                Size(int(content["input"]["width"]), int(content["input"]["height"])),
                {name: tuple(map(int, outputs[name]["shape"])) for name in spec.outputs},
                {name: np.dtype(outputs[name]["dtype"]) for name in spec.outputs},
                library,
                files,
            )
            is_intact = content["checksum"] == checksum(content) if version >= 4 else _fits_its_other_files(export)
            if not is_intact:
                advice = "only its class names may change. Restore it, or export again with the settings that you want"
                raise FileError(file, f"has been edited, and no longer describes its network; {advice}")
            return export
        except FileError:
            raise
        except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError) as error:
            raise FileError(file, f"is damaged, or is not an export's description ({error!r:.200})") from None


def checksum(content: Json) -> int:
    """The CRC-32 of all in a description that must fit the network. A formatter's changes leave it the same."""
    fixed = [len(content["classes"]), *(content.get(key) for key in _FIXED_BY_THE_NETWORK)]
    with_one_kind_of_number = json.loads(json.dumps(fixed), parse_int=float)
    return zlib.crc32(json.dumps(with_one_kind_of_number, sort_keys=True).encode())


def _fits_its_other_files(export: ExportFolder) -> bool:
    """Whether a description from before checksums agrees with the sample and the header, where those were kept."""
    folder, decoder = export.path, export.spec.decoder
    agreements = []
    if (folder / "sample.ppm").is_file():
        width, height = (folder / "sample.ppm").read_bytes().split(maxsplit=3)[1:3]
        agreements.append(export.size == (int(width), int(height)))
    if (folder / "expected.npz").is_file():
        with np.load(folder / "expected.npz") as expected:
            agreements += [expected[name].shape == shape for name, shape in export.shapes.items()]
            agreements += [expected[name].dtype == dtype for name, dtype in export.dtypes.items()]
            if isinstance(decoder, AnchoredBoxes):
                levels = list(export.shapes.values())[: len(decoder.strides)]
                anchors = np.concatenate([decoder.anchors(level, shape) for level, shape in enumerate(levels)])
                stored = expected["anchors"]
                agreements.append(anchors.shape == stored.shape and np.allclose(anchors, stored, atol=0.01))
    if export.library and (header := folder / f"{export.library.name}.h").is_file():
        stated = dict(re.findall(r"#define \w+_(CLASSES|BYTES) (\d+)", header.read_text()))
        agreements.append(int(stated["CLASSES"]) == len(export.spec.classes))
        agreements.append(int(stated["BYTES"]) <= export.library.workspace_bytes)
    return all(agreements)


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
