"""From a JPEG file to boxes with the COCO detector on one thread, at a camera's sizes."""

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

from .jobs import peer_job, peer_runners
from .timing import interleaved, print_header, print_row

# With the most that OpenCV's decoder can reduce each while it stays larger than the input.
SIZES = {
    (640, 480): cv2.IMREAD_COLOR,
    (1920, 1080): cv2.IMREAD_REDUCED_COLOR_2,
    (4000, 3000): cv2.IMREAD_REDUCED_COLOR_4,
}
FILES = 4


def on_all(job: Callable[[str], object], files: list[str]) -> None:
    for file in files:
        job(file)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("detector", type=Path, help="NanoDet-Plus's .param file")
    parser.add_argument("photos", type=Path, help="to calibrate on. The first few are resized and timed")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    eager, images = Predictor(options.detector, engine="torch"), torch.randn(1, 3, 416, 416)
    decoding = eager.spec.decoder, eager.model.bbox_head.anchors_for(eager.model.network(images)[0]).numpy()
    arithmetic = dict(precision="int8", calibration_root=options.photos)
    with tempfile.TemporaryDirectory() as scratch:
        runners = peer_runners(eager.model, images, Path(scratch), 1, True)
        ms = interleaved({name: partial(run, images.numpy()) for name, run in runners.items()})
        peer = partial(peer_job, runners[best := min(ms, key=ms.get)], eager.model, "detection", (416, 416), decoding)
        export(options.detector, "native", Path(scratch, "model"), **arithmetic)
        ours = dict(
            Model=Model(Path(scratch, "model"), 1), Predictor=Predictor(options.detector, threads=1, **arithmetic)
        )
        print(f"The peer is {best}.\n")
        print_header(
            "ms a JPEG", "Peer", "Peer, decoding reduced", "`Predictor`", "`Model`", "Its gain", "Over reduced"
        )
        for size, flag in SIZES.items():
            files = [f"{scratch}/{number}.jpg" for number in range(FILES)]
            for source, file in zip(files_under(options.photos), files, strict=False):
                cv2.imwrite(
                    file,
                    cv2.resize(cv2.imread(source), size, interpolation=cv2.INTER_CUBIC),
                    [cv2.IMWRITE_JPEG_QUALITY, 90],
                )
            jobs = dict(peer=peer, reduced=partial(peer, flag=flag), Predictor=ours["Predictor"], Model=ours["Model"])
            ms = interleaved({name: partial(on_all, job, files) for name, job in jobs.items()}, rounds=9)
            gains = (ms[name] / ms["Model"] for name in ("peer", "reduced"))
            print_row("{}x{}".format(*size), *(each / FILES for each in ms.values()), *gains)


if __name__ == "__main__":
    main()
