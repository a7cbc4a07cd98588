"""Time the backbone on our kernels, beside mmpretrain's in PyTorch, ONNX Runtime, OpenVINO and ncnn."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from matplotlib.figure import Figure

from shufflenet_backbone import accelerate

from .backbones import CASES, Case
from .peers import FP32_PEERS, Peers, calls_on, fastest
from .tables import print_header, print_row
from .timing import interleaved, processor_name


class Measurement(NamedTuple):
    """The times of one case on some number of threads. ``--json`` writes these fields."""

    name: str
    threads: int
    work: int  # the multiply-adds in a batch
    ms: dict[str, float]  # by contender. Ours are called "FP32" and "INT8"


def _peak_rate() -> float:
    """Return the G multiply-adds a second that one core reaches in oneDNN, on a wide 3x3 convolution."""
    torch.set_num_threads(1)
    maps = torch.randn(8, 256, 42, 42).to_mkldnn()
    weight = torch.randn(256, 256, 3, 3).to_mkldnn()
    result_pixels = 8 * 40 * 40
    multiply_adds = result_pixels * weight.numel()
    ms = interleaved(dict(convolution=partial(torch.conv2d, maps, weight)))
    return multiply_adds / 1e6 / ms["convolution"]


@torch.no_grad()
def _measure(case: Case, threads: int) -> Measurement:
    """Check that every FP32 contender agrees with PyTorch on a case, and then time all the contenders."""
    stock, ours = case.build_pair()
    images = case.random_batch()
    fp32 = accelerate(ours, images, "fp32", threads, [images])
    int8 = accelerate(ours, images, "int8", threads, [images])
    with tempfile.TemporaryDirectory() as scratch:
        runners = Peers.of_module(stock, images, Path(scratch)).runners(threads)
    contenders = calls_on(images.numpy(), runners)
    contenders["PyTorch"] = partial(stock, images)
    contenders["FP32"] = partial(fp32, images)
    contenders["INT8"] = partial(int8, images)

    # The last output of the last image is compared, since ncnn returns no other image's.
    expected = stock(images)[-1][-1].numpy()
    multiply_adds = case.batch * fp32.graph_for(images).multiply_adds
    for name in (*FP32_PEERS, "FP32"):
        outputs = contenders[name]()
        np.testing.assert_allclose(outputs[-1][-1], expected, atol=1e-3 * expected.max(), err_msg=name)
    return Measurement(case.name, threads, multiply_adds, interleaved(contenders))


def _print_table(measurements: list[Measurement], threads: int, peak_rate: float) -> None:
    """Print the table for one number of threads."""
    unit = "threads" if threads > 1 else "thread"
    print(f"\n{threads} {unit}, ms a batch:\n")
    print_header(
        "Network, batch",
        "PyTorch",
        *FP32_PEERS,
        "**Ours FP32**",
        "Gain",
        "Of peak",
        "Fastest peer",
        "**Ours INT8**",
        "Gain",
    )
    fp32_gains = []
    int8_gains = []
    for measurement in measurements:
        if measurement.threads != threads:
            continue
        ms = measurement.ms
        best_peer = fastest(ms)
        fp32_gain = ms[fastest(ms, "FP32")] / ms["FP32"]
        int8_gain = ms[best_peer] / ms["INT8"]
        rate = measurement.work / 1e6 / ms["FP32"]
        print_row(
            measurement.name,
            ms["PyTorch"],
            *(ms[peer] for peer in FP32_PEERS),
            ms["FP32"],
            fp32_gain,
            f"{rate / peak_rate / threads:.0%}",
            f"{ms[best_peer]:.2f} {best_peer}",
            ms["INT8"],
            int8_gain,
        )
        fp32_gains.append(fp32_gain)
        int8_gains.append(int8_gain)
    fp32_mean = f"**{statistics.geometric_mean(fp32_gains):.2f}**"
    int8_mean = f"**{statistics.geometric_mean(int8_gains):.2f}**"
    print_row("Geometric mean", "", "", "", "", "", fp32_mean, "", "", "", int8_mean)


def _plot(measurements: list[Measurement], path: Path) -> None:
    """Draw the times for the first number of threads, with the smallest case at the bottom."""
    threads = measurements[0].threads
    rows = [measurement for measurement in measurements if measurement.threads == threads]
    rows.sort(key=lambda row: row.work)
    positions = range(len(rows))
    times = [row.ms for row in rows]

    figure = Figure((8, 5), layout="constrained")
    axes = figure.subplots()
    axes.plot([ms[fastest(ms, "FP32")] for ms in times], positions, "C0x", label="fastest FP32 peer")
    axes.plot([ms["FP32"] for ms in times], positions, "C0o", label="ours, FP32")
    axes.plot([ms[fastest(ms)] for ms in times], positions, "C1x", label="fastest peer, any precision")
    axes.plot([ms["INT8"] for ms in times], positions, "C1o", label="ours, INT8")
    axes.set(xscale="log", xlabel=f"ms a batch, {threads} thread (lower is better)")
    axes.set_yticks(positions, [row.name for row in rows])
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    """Print a table for each number of threads."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)), help="places in the list of cases")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--json", type=Path, help="write every contender's time")
    options = parser.parse_args()

    peak_rate = _peak_rate()
    measurements = []
    for threads in options.threads:
        torch.set_num_threads(threads)
        for index in options.cases:
            measurements.append(_measure(CASES[index], threads))

    print(f"{processor_name()}; measured peak {peak_rate:.0f} G multiply-adds/s a core")
    for threads in sorted(set(options.threads)):
        _print_table(measurements, threads, peak_rate)
    if options.plot:
        _plot(measurements, options.plot)
    if options.json:
        records = [measurement._asdict() for measurement in measurements]
        options.json.write_text(json.dumps(records, indent=1))


if __name__ == "__main__":
    main()
