"""Reads an export's description, ``model.json``, in any format version."""

import json
import re
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from .errors import FileError
from .geometry import Size
from .results.boxes import AnchoredBoxes
from .spec import Json, ModelSpec, part_from_json

DESCRIPTION = "model.json"
FORMAT_VERSION = 4  # version 4 added the checksums, and padding
DETECTIONS = "detections"  # the output of an ONNX file that decodes its boxes
THRESHOLD = "score_threshold"  # the constant in such a file that holds their least score
_FIRST_VERSION_WITH_CHECKSUMS = 4
_MOST_BYTES = 64 << 20
_FIXED_BY_THE_NETWORK = ("format", "task", "input", "outputs", "decoder", "library", "files")
_SIGNS_OF_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError, OSError)


@dataclass(frozen=True)
class Library:
    """The record of a native export's shared library.

    Args:
        name: The prefix of its symbols. Its file is ``lib{name}.so``.
        target: The processor that it was compiled for.
        workspace_bytes: The working memory that one call needs.
        thread_counts: The numbers of threads that it has a plan for.
        crc32: The checksum of its file. Loading a library that was cut short would kill the process.
    """

    name: str
    target: str
    workspace_bytes: int
    thread_counts: list[int]
    crc32: int


@dataclass(frozen=True)
class ExportFolder:
    """An export's folder, as its ``model.json`` describes it.

    Args:
        path: The folder.
        version: The format version of ``model.json``.
        format: ``"native"``, ``"onnx"`` or ``"ncnn"``.
        spec: What the model takes and gives.
        size: The size of the network's input.
        shapes: The shape of each output at that size, by name.
        dtypes: The element type of each output, by name.
        library: The shared library, if the export has one.
        files: The CRC-32 of each file that holds the network, by name.
    """

    path: Path
    version: int
    format: str
    spec: ModelSpec
    size: Size
    shapes: dict[str, tuple[int, ...]]
    dtypes: dict[str, np.dtype]
    library: Library | None
    files: dict[str, int] = field(default_factory=dict)

    def read_file(self, name: str) -> bytes:
        """Return the content of the file of this name. Raise ``FileError`` unless it is as it was exported."""
        file = self.path / name
        try:
            content = file.read_bytes()
        except OSError as error:
            raise FileError(file, f"cannot be loaded: {error.strerror}") from None
        if name in self.files and zlib.crc32(content) != self.files[name]:
            raise FileError(file, "is incomplete, or has changed since it was exported; copy the whole folder again")
        return content

    @classmethod
    def read(cls, folder: str | Path) -> "ExportFolder":
        """Read a folder's description. Raise ``FileError`` unless it is of a model that this release understands."""
        file = Path(folder, DESCRIPTION)
        if not file.is_file() or file.stat().st_size > _MOST_BYTES:
            raise FileError(folder, f"is not the folder that `shufflenet export` wrote, with its {DESCRIPTION}")
        try:
            content = _read_description(file)
            export = cls._from_json(content, file.parent)
            if export.version >= _FIRST_VERSION_WITH_CHECKSUMS:
                is_intact = content["checksum"] == checksum(content)
            else:
                is_intact = _fits_its_other_files(export)
        except FileError:
            raise
        except _SIGNS_OF_DAMAGE as error:
            raise FileError(file, f"is damaged, or is not an export's description ({error!r:.200})") from None
        if not is_intact:
            advice = "only its class names may change. Restore it, or export again with the settings that you want"
            raise FileError(file, f"has been edited, and no longer describes its network; {advice}")
        return export

    @classmethod
    def _from_json(cls, content: Json, folder: Path) -> "ExportFolder":
        spec = ModelSpec.from_json(content)
        outputs = content["outputs"]
        if "library" in content:
            library = part_from_json(Library, content["library"])
            files = {f"lib{library.name}.so": library.crc32}
        else:
            library = None
            files = dict(content.get("files", {}))
        return cls(
            path=folder,
            version=content["format_version"],
            format=content["format"],
            spec=spec,
            size=Size(int(content["input"]["width"]), int(content["input"]["height"])),
            shapes={name: tuple(map(int, outputs[name]["shape"])) for name in spec.outputs},
            dtypes={name: np.dtype(outputs[name]["dtype"]) for name in spec.outputs},
            library=library,
            files=files,
        )


def checksum(content: Json) -> int:
    """Return the CRC-32 of the parts of a description that must fit the network.

    It stays the same if a formatter sorts the keys or writes 1.0 as 1, or if the user renames the classes.
    """
    fixed_parts = [len(content["classes"]), *map(content.get, _FIXED_BY_THE_NETWORK)]
    with_floats_only = json.loads(json.dumps(fixed_parts), parse_int=float)
    return zlib.crc32(json.dumps(with_floats_only, sort_keys=True).encode())


def _read_description(file: Path) -> Json:
    """Return the content of a ``model.json``, with whatever its format version left unsaid filled in."""
    content = json.loads(file.read_bytes())
    version = content["format_version"]
    if version not in range(1, FORMAT_VERSION + 1):
        raise FileError(file, f"has format version {version!r}; upgrade shufflenet-runtime to read it")
    if version == 1:
        content |= _task_and_decoder_of_version_1(content, file.parent)
    return content


def _fits_its_other_files(export: ExportFolder) -> bool:
    """Return whether a description without a checksum agrees with the sample and the header, where those were kept."""
    agreements = []
    sample = export.path / "sample.ppm"
    if sample.is_file():
        width, height = sample.read_bytes().split(maxsplit=3)[1:3]
        agreements.append(export.size == (int(width), int(height)))

    expected_outputs = export.path / "expected.npz"
    if expected_outputs.is_file():
        agreements.append(_fits_expected_outputs(export, expected_outputs))

    if export.library:
        header = export.path / f"{export.library.name}.h"
        if header.is_file():
            defined = dict(re.findall(r"#define \w+_(CLASSES|BYTES) (\d+)", header.read_text()))
            agreements.append(int(defined["CLASSES"]) == len(export.spec.classes))
            agreements.append(int(defined["BYTES"]) <= export.library.workspace_bytes)
    return all(agreements)


def _fits_expected_outputs(export: ExportFolder, file: Path) -> bool:
    decoder = export.spec.decoder
    with np.load(file) as expected:
        agreements = [expected[name].shape == shape for name, shape in export.shapes.items()]
        agreements += [expected[name].dtype == dtype for name, dtype in export.dtypes.items()]
        if isinstance(decoder, AnchoredBoxes):
            level_shapes = list(export.shapes.values())[: len(decoder.strides)]
            anchors = np.concatenate([decoder.anchors(level, shape) for level, shape in enumerate(level_shapes)])
            stored = expected["anchors"]
            agreements.append(anchors.shape == stored.shape and np.allclose(anchors, stored, atol=0.01))
    return all(agreements)


def _task_and_decoder_of_version_1(content: Json, folder: Path) -> Json:
    """Work out the task and the decoder from the outputs, since version 1 stated neither."""
    shapes = [output["shape"] for output in content["outputs"].values()]
    box_settings = content["boxes"]
    if box_settings is None and len(shapes[0]) == 2:
        return dict(task="classification", decoder=dict(type="TopK"))
    if box_settings is None:
        return dict(task="segmentation", decoder=dict(type="Argmax"))
    if DETECTIONS in content["outputs"]:
        limits = {key: box_settings[key] for key in ("score_threshold", "most_boxes")}
        return dict(task="detection", decoder=dict(type="ListedBoxes", **limits))

    unstated = dict(most_candidates=1000, largest_log_scale=float(np.log(1000 / 16)), means=[0, 0, 0, 0])
    code_shapes = shapes[len(shapes) // 2 :]
    settings = unstated | box_settings
    decoder = dict(type="BoxDeltas", **settings, **_anchor_settings_of_version_1(code_shapes, folder))
    return dict(task="detection", decoder=decoder)


def _anchor_settings_of_version_1(code_shapes: list[list[int]], folder: Path) -> Json:
    """Return each level's strides and first anchors. Version 1 listed every anchor, beside the sample's outputs."""
    with np.load(folder / "expected.npz") as expected:
        remaining = expected["anchors"]
    strides = []
    first_anchors = []
    for _, channels, rows, columns in code_shapes:
        anchors, remaining = np.split(remaining, [rows * columns * channels // 4])
        grid = anchors.reshape(rows, columns, -1, 4)
        first_cell_to_last = grid[-1, -1, 0, :2] - grid[0, 0, 0, :2]
        steps = np.maximum([columns - 1, rows - 1], 1)
        strides.append((first_cell_to_last / steps).tolist())
        first_anchors.append(grid[0, 0].tolist())
    return dict(strides=strides, first_anchors=first_anchors)
