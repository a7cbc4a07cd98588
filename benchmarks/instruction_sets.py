"""Time our kernels beside the fastest peer on one thread, with both held to each x86 instruction set."""

import argparse
import json
import os
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import timm
import torch
import torchvision
from torch.utils._pytree import tree_leaves

from shufflenet_backbone import Predictor, accelerate
from shufflenet_backbone.kernels.processor import CHOICE_VARIABLE

from .backbones import CASES, fit_statistics
from .peer_jobs import FromFloats
from .peers import Peers, calls_on, fastest
from .processes import in_new_process
from .tables import print_header, print_row
from .timing import interleaved


class InstructionSet(NamedTuple):
    """The names under which our kernels, and oneDNN inside OpenVINO, are held to an instruction set."""

    ours: str
    onednn: str


UNLIMITED = "ALL"
INSTRUCTION_SETS = {
    "AVX-512 VNNI": InstructionSet("avx512-vbmi", UNLIMITED),
    "AVX-VNNI": InstructionSet("avx-vnni", "AVX2_VNNI"),
    "AVX2": InstructionSet("avx2", "AVX2"),
}
PEERS_THAT_CAN_BE_HELD = ("OpenVINO FP32", "OpenVINO INT8")  # so these are the only peers on the two older sets
DETECTOR = "NanoDet-Plus, 1x416x416"
MOBILENETS = {
    "MobileNetV2, 1x224x224": torchvision.models.mobilenet_v2,
    "MobileNetV3-Large, 1x224x224": torchvision.models.mobilenet_v3_large,
    "MobileNetV4-Conv-S, 1x224x224": partial(timm.create_model, "mobilenetv4_conv_small"),
}
Times = dict[str, dict[str, float]]  # milliseconds by network, and then by contender. Ours are "FP32" and "INT8"


class Network(NamedTuple):
    """A network to time: the module that the peers convert, the module that we accelerate, and a batch for both."""

    name: str
    for_peers: torch.nn.Module
    ours: torch.nn.Module
    images: torch.Tensor


def _networks(detector_file: Path) -> Iterator[Network]:
    """Yield the detector, the backbones and the MobileNets. They are seeded, so that every process gets the same."""
    torch.manual_seed(0)
    detector = FromFloats(Predictor(detector_file, engine="torch").model).eval()
    yield Network(DETECTOR, detector, detector, torch.randn(1, 3, 416, 416))
    for case in CASES:
        stock, ours = case.build_pair()
        yield Network(case.name, stock, ours, case.random_batch())
    for name, build in MOBILENETS.items():
        mobilenet = build()
        fit_statistics(mobilenet, torch.randn(8, 3, 224, 224))
        mobilenet.eval()
        yield Network(name, mobilenet, mobilenet, torch.randn(1, 3, 224, 224))


@torch.no_grad()
def _convert_for_peers(detector_file: Path, folder: Path) -> None:
    """Write each network's files for the peers in a subfolder of its name, unless an earlier run has."""
    for network in _networks(detector_file):
        subfolder = folder / network.name
        if not (subfolder / "int8.onnx").exists():
            subfolder.mkdir(parents=True, exist_ok=True)
            Peers.of_module(network.for_peers, network.images, subfolder)


@torch.no_grad()
def _measure(detector_file: Path, folder: Path, only_peers: tuple[str, ...] | None) -> Times:
    """Return every network's times. Among them, under ``"error"``, is our INT8's relative error."""
    torch.set_num_threads(1)
    times = {}
    for name, _, ours, images in _networks(detector_file):
        fp32 = accelerate(ours, images, "fp32", 1, [images])
        int8 = accelerate(ours, images, "int8", 1, [images])
        runners = Peers(folder / name).runners(threads=1, only=only_peers)
        contenders = calls_on(images.numpy(), runners)
        contenders["FP32"] = partial(fp32, images)
        contenders["INT8"] = partial(int8, images)
        times[name] = interleaved(contenders)

        expected = ours(images)
        assert _relative_error(fp32(images), expected) < 1e-3, name
        times[name]["error"] = _relative_error(int8(images), expected)
    return times


def _relative_error(outputs: object, expected_outputs: object) -> float:
    """Return the norm of the error in a network's last output, as a share of that output's norm."""
    actual = tree_leaves(outputs)[-1]
    expected = tree_leaves(expected_outputs)[-1]
    return float((actual - expected).norm() / expected.norm())


def _fp32_gain(ms: dict[str, float]) -> float:
    """Return how many times as fast our FP32 is as the fastest FP32 peer."""
    return ms[fastest(ms, "FP32")] / ms["FP32"]


def _int8_gain(ms: dict[str, float]) -> float:
    """Return how many times as fast our INT8 is as the fastest peer of any precision."""
    return ms[fastest(ms)] / ms["INT8"]


def _print_detector_times(times_by_set: dict[str, Times]) -> None:
    print_header("The detector, ms", "Fastest FP32 peer", "Ours FP32", "Gain", "Fastest peer", "Ours INT8", "Gain")
    for set_name, times in times_by_set.items():
        ms = times[DETECTOR]
        best_peer = fastest(ms)
        print_row(
            set_name,
            ms[fastest(ms, "FP32")],
            ms["FP32"],
            _fp32_gain(ms),
            f"{ms[best_peer]:.2f} {best_peer}",
            ms["INT8"],
            _int8_gain(ms),
        )


def _print_mean_gains(times_by_set: dict[str, Times]) -> None:
    """Print a table of the gains on the other networks. A row for several networks has their geometric mean."""
    backbones = [case.name for case in CASES]
    networks_by_row = {
        "All the backbones": backbones,
        "V1 alone": [name for name in backbones if name.startswith("V1")],
    }
    for name in MOBILENETS:
        networks_by_row[name] = [name]

    titles = []
    for set_name in times_by_set:
        titles += [f"{set_name}, FP32", f"{set_name}, INT8"]
    print_header("Gain", *titles)
    for row, networks in networks_by_row.items():
        means = []
        for times in times_by_set.values():
            means.append(statistics.geometric_mean(_fp32_gain(times[name]) for name in networks))
            means.append(statistics.geometric_mean(_int8_gain(times[name]) for name in networks))
        print_row(row, *means)


def _print_least_int8_gain(times_by_set: dict[str, Times]) -> None:
    gains = []
    for times in times_by_set.values():
        gains += [ms["FP32"] / ms["INT8"] for ms in times.values()]
    print("Our INT8's least gain over our FP32:", min(gains))


def main() -> None:
    """Print the detector's times, and the gains on the other networks, for each instruction set."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("--exports", type=Path, help="a folder that keeps the peers' files for another run")
    parser.add_argument("--sets", nargs="*", choices=INSTRUCTION_SETS, default=list(INSTRUCTION_SETS))
    parser.add_argument("--json", type=Path, help="write every contender's time, and our INT8's relative error")
    options = parser.parse_args()

    times_by_set = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.exports or Path(scratch)
        _convert_for_peers(options.detector, folder)
        for set_name in options.sets:
            # Each set needs a process of its own, since these variables are read only once.
            instruction_set = INSTRUCTION_SETS[set_name]
            os.environ[CHOICE_VARIABLE] = instruction_set.ours
            os.environ["ONEDNN_MAX_CPU_ISA"] = instruction_set.onednn
            only_peers = None if instruction_set.onednn == UNLIMITED else PEERS_THAT_CAN_BE_HELD
            times_by_set[set_name] = in_new_process(_measure, options.detector, folder, only_peers)

    if times_by_set:
        _print_detector_times(times_by_set)
        print()
        _print_mean_gains(times_by_set)
        print()
        _print_least_int8_gain(times_by_set)
    if options.json:
        options.json.write_text(json.dumps(times_by_set, indent=1))


if __name__ == "__main__":
    main()
