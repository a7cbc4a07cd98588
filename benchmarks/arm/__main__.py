"""Instructions executed for one image under qemu, beside ncnn's; and llvm-mca's cycles for the 1x1 loop."""

import argparse
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from shufflenet_backbone import export
from shufflenet_backbone.exporting.targets import TARGETS
from shufflenet_backbone.kernels.compiler import assembly_from_ir, kernel_ir
from shufflenet_backbone.kernels.convolve import Convolve
from shufflenet_backbone.kernels.epilogue import Epilogue
from shufflenet_backbone.kernels.processor import PROCESSORS
from shufflenet_backbone.kernels.tiling import Machine, choose_tiles, unrolling
from shufflenet_backbone.weights import ncnn_files

from ..timing import print_header, print_row

HERE = Path(__file__).parent
CORES = {"neon-dot": ("cortex-a55", "cortex-a76"), "neon": ("cortex-a53", "cortex-a72")}  # a small and a large one
_MULTIPLYING = re.compile(r"\s(sdot|fmla|smull|smlal2|sadalp)\s")


def output_of(*command: object, **options: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True, **options)


def with_int8_scales(published: Path, folder: Path) -> Path:
    """The model as ncnn's quantiser would leave it, but with made-up scales, which do not change its instructions."""
    graph, weights = ncnn_files.read_pair(published)
    layers = ncnn_files.parse_graph(graph)
    is_convolution = [layer.kind.startswith("Convolution") for layer in layers]
    terms, content = [], b""
    for number, (weight, bias) in zip(
        np.flatnonzero(is_convolution), ncnn_files.convolutions(layers, weights), strict=True
    ):
        # A map stays 8-bit if only convolutions read it.
        stays = all(is_convolution[at] for at, reader in enumerate(layers) if number in reader.sources)
        terms.append(100 * stays + (2 if layers[number].kind == "Convolution" else 1))
        scales = np.full(len(bias) + 1 + stays, 20, np.float32)
        content += bytes(4) + weight.numpy().tobytes() + bias.numpy().tobytes() + scales.tobytes()
    remaining = iter(terms)
    lines = [
        f"{line} 8={next(remaining)}" if line.startswith("Convolution") else line
        for line in graph.decode().splitlines()
    ]
    (folder / "int8.bin").write_bytes(content)
    (folder / "int8.param").write_text("\n".join(lines))
    return folder / "int8.param"


def count_instructions(options: argparse.Namespace, folder: Path) -> None:
    output_of("cc", "-shared", "-fPIC", HERE / "count.c", "-o", folder / "count.so")
    # A second thread would race on the counter.
    steady = "PYTHONHASHSEED=0,PYTHONDONTWRITEBYTECODE=1,OMP_THREAD_LIMIT=1,OPENBLAS_NUM_THREADS=1"
    qemu = "qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", "-E", steady, "-plugin", folder / "count.so"

    def millions(core: str, *program: object) -> float:
        """For one more image, after the first."""
        once, twice = (int(output_of(*qemu, "-cpu", core, *program, times).stderr.split()[-1]) for times in (1, 2))
        return (twice - once) / 1e6

    for precision in ("fp32", "int8"):
        out = folder / precision
        export(options.detector, "native", out, target="arm64", precision=precision, calibration_root=options.photos)
        output_of("aarch64-linux-gnu-gcc", "-I.", HERE / "ours.c", "libmodel.a", "-lm", "-o", "ours", cwd=out)
    files = dict(FP32=options.detector, FP16=options.detector, INT8=with_int8_scales(options.detector, folder))
    print_header(
        "Million instructions", *(f"ncnn {name}" for name in files), "Ours FP32", "Ours INT8", "Of ncnn's least"
    )
    for _, core in CORES.values():
        theirs = [millions(core, options.arm_python, HERE / "in_ncnn.py", file, name) for name, file in files.items()]
        ours = [millions(core, folder / precision / "ours") for precision in ("fp32", "int8")]
        print_row(core, *(f"{each:.0f}" for each in theirs + ours), f"{ours[1] / min(theirs):.0%}")


def inner_loop(name: str, integer: bool) -> list[str]:
    """That of the tile which a layer of 96 channels gets."""
    processor = PROCESSORS[name]
    machine, epilogue = Machine.of(processor, integer), Epilogue(integer, integer, None, None, (False, False))
    _, (tile, *_) = choose_tiles(96 // processor.lanes, 52 * 8, machine)
    unrolled = unrolling(96 // processor.word_width(integer), machine)
    kernel = Convolve(*tile, processor.lanes, integer, epilogue, unrolled=unrolled)
    assembly = assembly_from_ir(kernel_ir(kernel, processor, "kernel"), TARGETS["arm64"].triple, processor.features)
    loops = re.findall(r"^(\.LBB\w+):\n((?:\t.*\n)*?\tb\.\w+\t)\1$", assembly, re.MULTILINE)
    body = max((body for _, body in loops), key=lambda body: len(_MULTIPLYING.findall(body)))
    return [line for line in f"{body}0".splitlines() if "APP" not in line]


def model_loops(mca: str) -> None:
    def cycles(lines: list[str], core: str) -> float:
        report = output_of(mca, "-mtriple=aarch64", f"-mcpu={core}", "-iterations=100", input="\n".join(lines)).stdout
        return int(re.search(r"Total Cycles: +(\d+)", report)[1]) / 100

    print_header("The 1x1 loop", "Core", "Instructions", "Cycles", "Its multiplications alone", "Of that peak")
    for label, name, integer in (
        ("INT8, dot product", "neon-dot", True),
        ("INT8", "neon", True),
        ("FP32", "neon", False),
    ):
        loop = inner_loop(name, integer)
        for core in CORES[name]:
            whole, peak = cycles(loop, core), cycles(list(filter(_MULTIPLYING.search, loop)), core)
            print_row(label, core, len(loop), f"{whole:.0f}", f"{peak:.0f}", f"{peak / whole:.0%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("photos", type=Path, help="to calibrate on")
    parser.add_argument("arm_python", type=Path, help="an aarch64 Python that can import ncnn")
    parser.add_argument("--mca", default="llvm-mca")
    options = parser.parse_args()
    model_loops(options.mca)
    print()
    with tempfile.TemporaryDirectory() as folder:
        count_instructions(options, Path(folder))


if __name__ == "__main__":
    main()
