"""The backbone on our kernels beside mmpretrain's in PyTorch, ONNX Runtime, OpenVINO and ncnn."""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from mmpretrain.models import ShuffleNetV1, ShuffleNetV2

from shufflenet_backbone import ShuffleNet, accelerate
from shufflenet_backbone.weights.published import convert

from .peers import FP32_PEERS, Peers, fastest
from .timing import interleaved, print_header, print_row, processor_name

# Groups (0 for V2), width, batch, height, width.
CASES = [
    (2, 1.0, 1, 320, 320), (3, 1.0, 1, 224, 224), (8, 1.0, 1, 224, 224), (0, 1.0, 1, 224, 224),
    (1, 1.0, 1, 96, 96), (4, 1.0, 1, 225, 301), (3, 0.5, 8, 160, 160), (3, 2.0, 1, 417, 417),
    (1, 0.5, 1, 480, 640), (0, 0.5, 1, 96, 96), (0, 1.5, 8, 127, 193), (0, 1.0, 1, 512, 1024),
    (2, 1.0, 1, 1024, 2048),
]  # fmt: skip


@torch.no_grad()
def fit_statistics(module: torch.nn.Module, images: torch.Tensor) -> None:
    """Real BatchNorm statistics keep a random network's values in a realistic range."""
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    module(images)


def build_pair(groups: int, width: float) -> tuple[torch.nn.Module, torch.nn.Module]:
    """mmpretrain's backbone and ours, with the same weights and the outputs at strides 8, 16 and 32."""
    options: dict[str, Any] = dict(widen_factor=width, out_indices=(0, 1, 2))
    stock = ShuffleNetV1(groups=groups, **options) if groups else ShuffleNetV2(**options)
    del stock.layers[3:]  # V2's wide classifier layer
    fit_statistics(stock, torch.randn(4, 3, 128, 128))
    ours = torch.nn.ModuleDict(dict(backbone=ShuffleNet("v1" if groups else "v2", groups or 2, width)))
    ours.load_state_dict(convert(stock.state_dict()))
    stock.eval()
    return stock, ours["backbone"].eval()


def name_of(case: tuple[int, float, int, int, int]) -> str:
    groups, width, batch, *size = case
    return f"{f'V1 g={groups}' if groups else 'V2'} {width:g}x, {batch}x{size[0]}x{size[1]}"


def peak_rate() -> float:
    """G multiply-adds a second on one core, from a wide 3x3 convolution in oneDNN."""
    torch.set_num_threads(1)
    maps, weight = torch.randn(8, 256, 42, 42).to_mkldnn(), torch.randn(256, 256, 3, 3).to_mkldnn()
    return 8 * 40 * 40 * 256 * 256 * 9 / 1e6 / interleaved(dict(conv=partial(torch.conv2d, maps, weight)))["conv"]


@torch.no_grad()
def measure(cases: list[int], threads: int) -> list[dict[str, Any]]:
    torch.set_num_threads(threads)
    rows = []
    for case in map(CASES.__getitem__, cases):
        (stock, ours), images = build_pair(*case[:2]), torch.randn(case[2], 3, *case[3:])
        fp32, int8 = (accelerate(ours, images, precision, threads, [images]) for precision in ("fp32", "int8"))
        with tempfile.TemporaryDirectory() as folder:
            peers = Peers.of_module(stock, images, Path(folder)).runners(threads)
        runs = {name: partial(run, images.numpy()) for name, run in peers.items()}
        runs |= {"PyTorch": partial(stock, images), "FP32": partial(fp32, images), "INT8": partial(int8, images)}
        expected, work = stock(images)[-1][-1].numpy(), len(images) * fp32.graph_for(images).multiply_adds
        for name in (*FP32_PEERS, "FP32"):
            np.testing.assert_allclose(runs[name]()[-1][-1], expected, atol=1e-3 * expected.max(), err_msg=name)
        rows.append(dict(name=name_of(case), threads=threads, work=work, ms=interleaved(runs)))
    return rows


def best_peers(times: dict[str, float]) -> tuple[str, str]:
    return fastest(times, "FP32"), fastest(times)


def report(rows: list[dict[str, Any]], peak: float) -> None:
    for threads in sorted({row["threads"] for row in rows}):
        print(f"\n{threads} thread{'s' * (threads > 1)}, ms a batch:\n")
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
        gains = []
        for row in [row for row in rows if row["threads"] == threads]:
            ms, (fp32_peer, any_peer) = row["ms"], best_peers(row["ms"])
            gains.append((ms[fp32_peer] / ms["FP32"], ms[any_peer] / ms["INT8"]))
            share = f"{row['work'] / 1e6 / ms['FP32'] / peak / threads:.0%}"
            times = [ms[name] for name in ("PyTorch", *FP32_PEERS, "FP32")]
            print_row(
                row["name"], *times, gains[-1][0], share, f"{ms[any_peer]:.2f} {any_peer}", ms["INT8"], gains[-1][1]
            )
        means = [f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*gains, strict=True)]
        print_row("Geometric mean", *[""] * 5, means[0], "", "", "", means[1])


def plot(rows: list[dict[str, Any]], path: Path) -> None:
    rows = sorted((row for row in rows if row["threads"] == rows[0]["threads"]), key=lambda row: row["work"])
    figure = Figure((8, 5), layout="constrained")
    axes, places = figure.subplots(), range(len(rows))
    for label, style, pick in (
        ("fastest FP32 peer", "C0x", lambda ms: ms[best_peers(ms)[0]]),
        ("ours, FP32", "C0o", lambda ms: ms["FP32"]),
        ("fastest peer, any precision", "C1x", lambda ms: ms[best_peers(ms)[1]]),
        ("ours, INT8", "C1o", lambda ms: ms["INT8"]),
    ):
        axes.plot([pick(row["ms"]) for row in rows], places, style, label=label)
    axes.set(xscale="log", xlabel=f"ms a batch, {rows[0]['threads']} thread (lower is better)")
    axes.set_yticks(places, [row["name"] for row in rows])
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, nargs="+", default=range(len(CASES)), help="places in the list of cases")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--json", type=Path, help="write every contender's time")
    options = parser.parse_args()
    peak = peak_rate()
    rows = [row for threads in options.threads for row in measure(options.cases, threads)]
    print(f"{processor_name()}; measured peak {peak:.0f} G multiply-adds/s a core")
    report(rows, peak)
    if options.plot:
        plot(rows, options.plot)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
