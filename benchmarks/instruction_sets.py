"""Our kernels beside the fastest peer on one thread, with both held to each x86 instruction set."""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import timm
import torch
import torchvision
from torch.utils._pytree import tree_leaves

from shufflenet_backbone import Predictor, accelerate
from shufflenet_backbone.kernels.processor import CHOICE_VARIABLE

from .inference import CASES, build_pair, fit_statistics, name_of
from .jobs import FromFloats
from .peers import Peers, fastest
from .timing import in_new_process, interleaved, print_header, print_row

# Ours, and oneDNN's name for the same. Only OpenVINO can be held to one, so it is the only peer on the older two.
SETS = {"AVX-512 VNNI": ("avx512-vbmi", None), "AVX-VNNI": ("avx-vnni", "AVX2_VNNI"), "AVX2": ("avx2", "AVX2")}
DETECTOR = "NanoDet-Plus, 1x416x416"
MOBILENETS = {
    "MobileNetV2, 1x224x224": torchvision.models.mobilenet_v2,
    "MobileNetV3-Large, 1x224x224": torchvision.models.mobilenet_v3_large,
    "MobileNetV4-Conv-S, 1x224x224": partial(timm.create_model, "mobilenetv4_conv_small"),
}
Times = dict[str, dict[str, float]]  # by network, then contender


def networks(detector: Path) -> Iterator[tuple[str, torch.nn.Module, torch.nn.Module, torch.Tensor]]:
    """Each one's name, the peers' module, ours, and an input. They are the same at every call."""
    torch.manual_seed(0)
    module = FromFloats(Predictor(detector, engine="torch").model).eval()
    yield DETECTOR, module, module, torch.randn(1, 3, 416, 416)
    for case in CASES:
        yield name_of(case), *build_pair(*case[:2]), torch.randn(case[2], 3, *case[3:])
    for name, build in MOBILENETS.items():
        fit_statistics(module := build(), torch.randn(8, 3, 224, 224))
        yield name, module.eval(), module, torch.randn(1, 3, 224, 224)


@torch.no_grad()
def measure(detector: Path, folder: Path, held: bool) -> Times:
    torch.set_num_threads(1)
    times = {}
    for name, _, ours, images in networks(detector):
        fp32, int8 = (accelerate(ours, images, precision, 1, [images]) for precision in ("fp32", "int8"))
        peers = Peers(folder / name).runners(1, lambda peer: not held or peer in ("OpenVINO FP32", "OpenVINO INT8"))
        runs = {peer: partial(run, images.numpy()) for peer, run in peers.items()}
        times[name] = interleaved(runs | dict(FP32=partial(fp32, images), INT8=partial(int8, images)))
        wanted = tree_leaves(ours(images))[-1]
        errors = [float((tree_leaves(run(images))[-1] - wanted).norm() / wanted.norm()) for run in (fp32, int8)]
        assert errors[0] < 1e-3, name
        times[name]["error"] = errors[1]
    return times


def gains(ms: dict[str, float]) -> tuple[float, float]:
    return ms[fastest(ms, "FP32")] / ms["FP32"], ms[fastest(ms)] / ms["INT8"]


def report(results: dict[str, Times]) -> None:
    print_header("The detector, ms", "Fastest FP32 peer", "Ours FP32", "Gain", "Fastest peer", "Ours INT8", "Gain")
    for name, times in results.items():
        ms, (fp32, int8) = times[DETECTOR], gains(times[DETECTOR])
        print_row(
            name, ms[fastest(ms, "FP32")], ms["FP32"], fp32, f"{ms[fastest(ms)]:.2f} {fastest(ms)}", ms["INT8"], int8
        )

    backbones = list(map(name_of, CASES))
    rows = {"All the backbones": backbones, "V1 alone": [name for name in backbones if name.startswith("V1")]}
    print()
    print_header("Gain", *(f"{name}, {precision}" for name in results for precision in ("FP32", "INT8")))
    for row, names in (rows | {name: [name] for name in MOBILENETS}).items():
        columns = (
            column for times in results.values() for column in zip(*(gains(times[n]) for n in names), strict=True)
        )
        print_row(row, *map(statistics.geometric_mean, columns))
    print(
        "\nOur INT8's least gain over our FP32:",
        min(ms["FP32"] / ms["INT8"] for each in results.values() for ms in each.values()),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("--exports", type=Path, help="a folder that keeps the peers' files for another run")
    parser.add_argument("--sets", nargs="*", choices=SETS, default=list(SETS))
    parser.add_argument("--json", type=Path, help="write every contender's time, and our INT8's relative error")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        folder, results = options.exports or Path(scratch), {}
        for name, theirs, _, images in networks(options.detector):
            if not (folder / name / "int8.onnx").exists():
                (folder / name).mkdir(parents=True, exist_ok=True)
                Peers.of_module(theirs, images, folder / name)
        for name in options.sets:
            ours, limit = SETS[name]
            os.environ.update({CHOICE_VARIABLE: ours, "ONEDNN_MAX_CPU_ISA": limit or "ALL"})
            results[name] = in_new_process(measure, options.detector, folder, bool(limit))
    if results:
        report(results)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
