"""Reading ncnn's model files: a text graph in ``.param``, and its convolutions' weights in ``.bin``."""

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
_OUTPUTS, _KERNEL, _WEIGHT_COUNT, _GROUPS = "0", "1", "6", "7"  # the numbers of a convolution's settings


class Layer(NamedTuple):
    """One line of a graph."""

    kind: str
    sources: list[int]  # the numbers of the layers that it reads
    settings: dict[str, str]


def is_ncnn_model(path: Path) -> bool:
    """Whether this is a ``.param`` file, the ``.bin`` beside one, or an archive that has one."""
    if path.suffix == ".zip" and zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".param") for name in archive.namelist())
    return path.suffix in (".param", ".bin") and path.with_suffix(".param").is_file()


def read_pair(path: Path) -> tuple[bytes, bytes]:
    """The contents of the ``.param`` and the ``.bin``, given either of them or a zip of both."""
    if path.suffix == ".zip":
        return unzip_pair(path.read_bytes(), path)
    graph, weights = files = path.with_suffix(".param"), path.with_suffix(".bin")
    if not weights.is_file():
        raise FileError(graph, f"needs its weights beside it, as {weights.name}")
    if any(file.stat().st_size > MOST_BYTES for file in files):
        raise FileError(path, f"is over the limit of {MOST_BYTES >> 20} MB")
    return graph.read_bytes(), weights.read_bytes()


def unzip_pair(content: bytes, source: str | Path) -> tuple[bytes, bytes]:
    """The same, from the bytes of a zip."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = [each for each in archive.infolist() if not Path(each.filename).name.startswith("._")]  # macOS's
        graphs, weights = ([each for each in members if each.filename.endswith(end)] for end in (".param", ".bin"))
        if (len(graphs), len(weights)) != (1, 1) or graphs[0].file_size + weights[0].file_size > MOST_BYTES:
            raise FileError(source, f"must hold one .param and one .bin, of up to {MOST_BYTES >> 20} MB")
        return archive.read(graphs[0]), archive.read(weights[0])


def parse_graph(content: bytes) -> list[Layer]:
    """Its layers, without those that only hand one map to several readers."""
    magic, _, *lines = (words for line in content.decode("utf-8-sig").splitlines() if (words := line.split()))
    if magic != [_MAGIC]:
        raise ValueError("it does not start as an ncnn graph does")
    layers: list[Layer] = []
    makers: dict[str, int] = {}
    for kind, _, inputs, outputs, *rest in lines:
        first_output, first_setting = int(inputs), int(inputs) + int(outputs)
        sources = [makers[name] for name in rest[:first_output]]
        makers |= dict.fromkeys(rest[first_output:first_setting], sources[0] if kind == "Split" else len(layers))
        if kind != "Split":
            layers.append(Layer(kind, sources, dict(setting.split("=") for setting in rest[first_setting:])))
    return layers


def wiring_digest(layers: list[Layer]) -> str:
    """The same for two graphs that differ only in their names and widths."""

    def kept(layer: Layer) -> list[tuple[str, str]]:
        widths = (_OUTPUTS, _WEIGHT_COUNT, _GROUPS) if layer.kind in _CONVOLUTIONS else ()
        return [] if layer.kind == "Crop" else sorted(item for item in layer.settings.items() if item[0] not in widths)

    return hashlib.sha256(repr([(layer.kind, layer.sources, kept(layer)) for layer in layers]).encode()).hexdigest()


def convolutions(layers: list[Layer], content: bytes) -> Iterator[tuple[Tensor, Tensor]]:
    """The weight and the bias of each, in a graph where all have a bias and nothing else has weights."""
    at = 0
    for settings in (layer.settings for layer in layers if layer.kind in _CONVOLUTIONS):
        outputs, side, count = (int(settings[key]) for key in (_OUTPUTS, _KERNEL, _WEIGHT_COUNT))
        weight = np.frombuffer(content, _WEIGHT_TYPES[int.from_bytes(content[at : at + 4], "little")], count, at + 4)
        at += 4 + weight.nbytes + -weight.nbytes % 4
        bias = np.frombuffer(content, "<f4", outputs, at)
        at += bias.nbytes
        yield torch.tensor(weight.reshape(outputs, -1, side, side), dtype=torch.float32), torch.tensor(bias)
    if at != len(content):
        raise ValueError("its weights are for another graph")
