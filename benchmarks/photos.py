"""Time the COCO detector from a JPEG file to boxes, on one thread, at a camera's sizes."""

import argparse
import tempfile
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import torch

from shufflenet_backbone import Predictor, export
from shufflenet_backbone.data.folders import files_under
from shufflenet_runtime import Model

from .peer_jobs import BoxDecoding, peer_job, peer_runners
from .peers import calls_on, fastest
from .tables import print_header, print_row
from .timing import interleaved

INPUT_SIZE = (416, 416)
TIMED_FILES = 4
# For each width and height, the most that OpenCV's decoder can reduce a photo while it stays larger than the input.
REDUCING_FLAGS = {
    (640, 480): cv2.IMREAD_COLOR,
    (1920, 1080): cv2.IMREAD_REDUCED_COLOR_2,
    (4000, 3000): cv2.IMREAD_REDUCED_COLOR_4,
}


def _fastest_peer_job(detector: Path, folder: Path) -> tuple[str, Callable[..., object]]:
    """Return the name of the peer that runs the network fastest, and a function from a file to boxes that uses it."""
    in_torch = Predictor(detector, engine="torch")
    images = torch.randn(1, 3, *INPUT_SIZE)
    decoding = BoxDecoding.of(in_torch, INPUT_SIZE)
    runners = peer_runners(in_torch.model, images, folder, threads=1)
    peer = fastest(interleaved(calls_on(images.numpy(), runners)))
    return peer, partial(peer_job, runners[peer], "detection", INPUT_SIZE, decoding)


def _write_jpegs(photos: Path, width: int, height: int, folder: Path) -> list[str]:
    """Write the first few photos at one size, and return their paths."""
    files = [str(folder / f"{number}.jpg") for number in range(TIMED_FILES)]
    for photo, file in zip(files_under(photos), files, strict=False):
        resized = cv2.resize(cv2.imread(photo), (width, height), interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(file, resized, [cv2.IMWRITE_JPEG_QUALITY, 90])
    return files


def _detect_in_all(files: list[str], detect: Callable[[str], object]) -> None:
    for file in files:
        detect(file)


def main() -> None:
    """Print a table that has a row for each size of photo."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("photos", type=Path, help="to calibrate on. The first few are resized and timed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        peer, detect_with_peer = _fastest_peer_job(options.detector, folder)
        export(options.detector, "native", folder / "model", precision="int8", calibration_root=options.photos)
        model = Model(folder / "model", threads=1)
        predictor = Predictor(options.detector, threads=1, precision="int8", calibration_root=options.photos)

        print(f"The peer is {peer}.\n")
        print_header(
            "ms a JPEG", "Peer", "Peer, decoding reduced", "`Predictor`", "`Model`", "Its gain", "Over reduced"
        )
        for (width, height), reducing_flag in REDUCING_FLAGS.items():
            files = _write_jpegs(options.photos, width, height, folder)
            detectors = dict(
                peer=detect_with_peer,
                reduced=partial(detect_with_peer, read_flag=reducing_flag),
                predictor=predictor,
                model=model,
            )
            contenders = {name: partial(_detect_in_all, files, detect) for name, detect in detectors.items()}
            ms = interleaved(contenders, rounds=9)
            ms_a_file = [total / TIMED_FILES for total in ms.values()]
            print_row(f"{width}x{height}", *ms_a_file, ms["peer"] / ms["model"], ms["reduced"] / ms["model"])


if __name__ == "__main__":
    main()
