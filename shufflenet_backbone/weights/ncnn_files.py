"""Reads ncnn's model files: a text graph in ``.param``, and its convolutions' weights in ``.bin``."""

import hashlib
import io
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..errors import FileError

MOST_BYTES = 256 << 20
_MAGIC = "7767517"
_WEIGHT_TYPES = {0: "<f4", 0x01306B47: "<f2"}  # by the tag before them
_CONVOLUTIONS = ("Convolution", "ConvolutionDepthWise")
# ncnn numbers a layer's settings. These are a convolution's.
_OUTPUTS = "0"
_KERNEL = "1"
_WEIGHT_COUNT = "6"
_GROUPS = "7"


class Layer(NamedTuple):
    """One layer of a graph, which is one line of its ``.param`` file."""

    kind: str
    sources: list[int]  # the numbers of the layers that it reads
    settings: dict[str, str]


def is_ncnn_model(path: Path) -> bool:
    """Return whether this is a ``.param`` file, the ``.bin`` beside one, or an archive that has one."""
    if path.suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".param") for name in archive.namelist())
    return path.suffix in (".param", ".bin") and path.with_suffix(".param").is_file()


def read_pair(path: Path) -> tuple[bytes, bytes]:
    """Return the contents of the ``.param`` and the ``.bin``, given either of them or a zip of both."""
    if path.suffix == ".zip":
        return unzip_pair(path.read_bytes(), path)
    graph = path.with_suffix(".param")
    weights = path.with_suffix(".bin")
    if not weights.is_file():
        raise FileError(graph, f"needs its weights beside it, as {weights.name}")
    if any(file.stat().st_size > MOST_BYTES for file in (graph, weights)):
        raise FileError(path, f"is over the limit of {MOST_BYTES >> 20} MB")
    return graph.read_bytes(), weights.read_bytes()


def unzip_pair(content: bytes, source: str | Path) -> tuple[bytes, bytes]:
    """Return the contents of the ``.param`` and the ``.bin`` in a zip. ``source`` names the zip in errors."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        # macOS adds a file of metadata beside each one, with "._" before its name.
        members = [member for member in archive.infolist() if not Path(member.filename).name.startswith("._")]
        graphs = [member for member in members if member.filename.endswith(".param")]
        weights = [member for member in members if member.filename.endswith(".bin")]
        if len(graphs) != 1 or len(weights) != 1 or graphs[0].file_size + weights[0].file_size > MOST_BYTES:
            raise FileError(source, f"must hold one .param and one .bin, of up to {MOST_BYTES >> 20} MB")
        return archive.read(graphs[0]), archive.read(weights[0])


def parse_graph(content: bytes) -> list[Layer]:
    """Return a ``.param`` file's layers. Split layers are left out, since they only hand one map to several readers."""
    lines = [line.split() for line in content.decode("utf-8-sig").splitlines() if line.strip()]
    magic, _counts, *layer_lines = lines
    if magic != [_MAGIC]:
        raise ValueError("it does not start as an ncnn graph does")

    layers: list[Layer] = []
    producers: dict[str, int] = {}  # the number of the layer that gives each map, by the map's name
    for kind, _name, input_count, output_count, *words in layer_lines:
        # The words are the inputs' names, then the outputs' names, then the settings.
        first_output = int(input_count)
        first_setting = first_output + int(output_count)
        sources = [producers[name] for name in words[:first_output]]
        if kind == "Split":
            producer = sources[0]
        else:
            producer = len(layers)
            settings = dict(setting.split("=") for setting in words[first_setting:])
            layers.append(Layer(kind, sources, settings))
        for name in words[first_output:first_setting]:
            producers[name] = producer
    return layers


def wiring_digest(layers: list[Layer]) -> str:
    """Return a digest that is the same for two graphs that differ only in their names and widths."""
    wiring = [(layer.kind, layer.sources, _settings_without_widths(layer)) for layer in layers]
    return hashlib.sha256(repr(wiring).encode()).hexdigest()


def _settings_without_widths(layer: Layer) -> list[tuple[str, str]]:
    if layer.kind == "Crop":  # its settings are positions among the channels
        return []
    widths = (_OUTPUTS, _WEIGHT_COUNT, _GROUPS) if layer.kind in _CONVOLUTIONS else ()
    return sorted((key, value) for key, value in layer.settings.items() if key not in widths)


def convolutions(layers: list[Layer], content: bytes) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each convolution's weight and bias from a ``.bin``. All must have a bias, and no other layer weights."""
    offset = 0
    for layer in layers:
        if layer.kind not in _CONVOLUTIONS:
            continue
        out_channels = int(layer.settings[_OUTPUTS])
        side = int(layer.settings[_KERNEL])
        weight_count = int(layer.settings[_WEIGHT_COUNT])

        tag = int.from_bytes(content[offset : offset + 4], "little")
        offset += 4
        weight = np.frombuffer(content, _WEIGHT_TYPES[tag], weight_count, offset)
        offset += weight.nbytes
        offset += -offset % 4  # the weights are padded to whole words
        bias = np.frombuffer(content, "<f4", out_channels, offset)
        offset += bias.nbytes
        yield torch.tensor(weight.reshape(out_channels, -1, side, side), dtype=torch.float32), torch.tensor(bias)
    if offset != len(content):
        raise ValueError("its weights are for another graph")
