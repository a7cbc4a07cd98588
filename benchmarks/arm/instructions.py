"""The instructions that the COCO detector executes for one image under qemu, in our export and in ncnn."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shufflenet_backbone import export
from shufflenet_backbone.weights import ncnn_files

from ..tables import print_header, print_row

HERE = Path(__file__).parent
CORES = ("cortex-a76", "cortex-a72")  # one with the dot product, and one without
# These make Python do the same in every run, and on one thread: a second thread would race on the counter.
STEADY_ENVIRONMENT = "PYTHONHASHSEED=0,PYTHONDONTWRITEBYTECODE=1,OMP_THREAD_LIMIT=1,OPENBLAS_NUM_THREADS=1"

# In ncnn, a convolution's setting 8 says which INT8 scales follow its weights. It is a sum of these.
_DENSE_SCALES = 2
_DEPTHWISE_SCALES = 1
_OUTPUT_SCALE = 100
_MADE_UP_SCALE = 20


def print_instruction_counts(detector: Path, photos: Path, arm_python: Path, folder: Path) -> None:
    """Print a table of the millions of instructions for one image, with a row for each core.

    Args:
        detector: NanoDet-Plus's ``.param`` file.
        photos: Images to calibrate our INT8 on.
        arm_python: An aarch64 Python that can import ncnn.
        folder: Where to build the programs.
    """
    plugin = folder / "count.so"
    _run(["cc", "-shared", "-fPIC", HERE / "count.c", "-o", plugin])
    fp32_program = _build_ours(detector, "fp32", photos, folder / "fp32")
    int8_program = _build_ours(detector, "int8", photos, folder / "int8")
    ncnn_graphs = dict(FP32=detector, FP16=detector, INT8=_with_int8_scales(detector, folder))

    ncnn_titles = [f"ncnn {precision}" for precision in ncnn_graphs]
    print_header("Million instructions", *ncnn_titles, "Ours FP32", "Ours INT8", "Of ncnn's least")
    for core in CORES:
        ncnn_counts = []
        for precision, graph in ncnn_graphs.items():
            ncnn_counts.append(_millions_an_image([arm_python, HERE / "in_ncnn.py", graph, precision], core, plugin))
        fp32_count = _millions_an_image([fp32_program], core, plugin)
        int8_count = _millions_an_image([int8_program], core, plugin)
        cells = [f"{count:.0f}" for count in (*ncnn_counts, fp32_count, int8_count)]
        print_row(core, *cells, f"{int8_count / min(ncnn_counts):.0%}")


def _run(command: Sequence[object], cwd: Path | None = None) -> subprocess.CompletedProcess[str]:
    """Run a command, which must succeed, and keep what it prints."""
    return subprocess.run([str(word) for word in command], cwd=cwd, check=True, capture_output=True, text=True)


def _build_ours(detector: Path, precision: str, photos: Path, folder: Path) -> Path:
    """Export the detector for Arm, and return a program that runs it."""
    export(detector, "native", folder, target="arm64", precision=precision, calibration_root=photos)
    _run(["aarch64-linux-gnu-gcc", "-I.", HERE / "ours.c", "libmodel.a", "-lm", "-o", "ours"], cwd=folder)
    return folder / "ours"


def _millions_an_image(command: Sequence[object], core: str, plugin: Path) -> float:
    """Return the millions of instructions that a second image adds, which leaves out the program's start-up.

    The command is given the number of images as its last argument.
    """
    qemu = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", STEADY_ENVIRONMENT, "-plugin", plugin, "-cpu", core]

    def instructions_for(images: int) -> int:
        finished = _run([*qemu, *command, images])
        return int(finished.stderr.split()[-1])  # the plugin prints last

    for_one = instructions_for(1)
    for_two = instructions_for(2)
    return (for_two - for_one) / 1e6


def _with_int8_scales(published: Path, folder: Path) -> Path:
    """Write a model as ncnn's quantiser would leave it, and return its ``.param`` file.

    The scales are made up, which does not change the instructions that it executes.
    """
    graph, weights = ncnn_files.read_pair(published)
    layers = ncnn_files.parse_graph(graph)
    indices = [index for index, layer in enumerate(layers) if _is_convolution(layer.kind)]

    scale_settings = []
    content = b""
    for index, (weight, bias) in zip(indices, ncnn_files.convolutions(layers, weights), strict=True):
        scale_setting = _DENSE_SCALES if layers[index].kind == "Convolution" else _DEPTHWISE_SCALES
        scale_count = len(bias) + 1  # one for each channel's weights, and one for the input
        readers = [layer for layer in layers if index in layer.sources]
        output_stays_8_bit = all(_is_convolution(reader.kind) for reader in readers)
        if output_stays_8_bit:
            scale_setting += _OUTPUT_SCALE
            scale_count += 1
        scale_settings.append(scale_setting)
        scales = np.full(scale_count, _MADE_UP_SCALE, np.float32)
        fp32_tag = bytes(4)
        content += fp32_tag + weight.numpy().tobytes() + bias.numpy().tobytes() + scales.tobytes()

    lines = []
    for line in graph.decode().splitlines():
        if _is_convolution(line):
            line += f" 8={scale_settings.pop(0)}"
        lines.append(line)
    (folder / "int8.bin").write_bytes(content)
    (folder / "int8.param").write_text("\n".join(lines))
    return folder / "int8.param"


def _is_convolution(kind_or_line: str) -> bool:
    """Return whether a layer is a convolution, dense or depthwise, from its kind or its line of the graph."""
    return kind_or_line.startswith("Convolution")
