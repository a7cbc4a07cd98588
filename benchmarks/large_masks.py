"""A segmenter's time and memory on large images. This is the ``large`` part of ``benchmarks.jobs``."""

from functools import partial
from pathlib import Path

import torch

from shufflenet_backbone import Predictor

from .peer_jobs import peer_runners
from .peers import FP32_PEERS, calls_on, fastest
from .processes import in_new_process, megabytes
from .tables import print_header, print_row
from .timing import interleaved

SIZES = ((512, 1024), (1024, 2048))  # height and width


def compare_large_masks(checkpoint: Path, folder: Path) -> None:
    """Print a table of a segmenter's time beside the FP32 peers', and of its memory beside PyTorch's.

    Args:
        checkpoint: A segmenter from ``shufflenet train``.
        folder: Where to write the peers' files.
    """
    print_header("Segmenter, ms", *FP32_PEERS, "Ours FP32", "Gain", "Peak MB added, PyTorch", "Ours")
    for height, width in SIZES:
        _compare_at_size(checkpoint, folder, height, width)


def _compare_at_size(checkpoint: Path, folder: Path, height: int, width: int) -> None:
    """Print the table's row for one size of image."""
    torch.set_num_threads(1)
    model = Predictor(checkpoint, engine="kernels", threads=1).model
    images = torch.randn(1, 3, height, width)
    runners = peer_runners(model, images, folder, threads=1, low_precision=False)
    contenders = calls_on(images.numpy(), runners)
    pixels = torch.randint(0, 256, images.shape, dtype=torch.uint8)
    contenders["ours"] = partial(model.stand_in, pixels)
    ms = interleaved(contenders)

    gain = ms[fastest(ms, "FP32")] / ms["ours"]
    torch_megabytes = in_new_process(_added_megabytes, checkpoint, "torch", height, width)
    our_megabytes = in_new_process(_added_megabytes, checkpoint, "kernels", height, width)
    print_row(f"{height}x{width}", *ms.values(), gain, f"{torch_megabytes:.0f}", f"{our_megabytes:.0f}")


def _added_megabytes(checkpoint: Path, engine: str, height: int, width: int) -> float:
    """Return how far segmenting one image raises this process's memory, at the peak."""
    model = Predictor(checkpoint, engine=engine).model

    @torch.no_grad()
    def segment(height: int, width: int) -> None:
        pixels = torch.zeros(1, height, width, 3, dtype=torch.uint8)
        model.outputs(pixels.permute(0, 3, 1, 2))

    segment(64, 64)  # this loads the engine's libraries, which are not to be counted
    before = megabytes("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # this resets the peak
    segment(height, width)
    return megabytes("VmHWM") - before
