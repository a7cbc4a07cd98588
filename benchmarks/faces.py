"""The embedders beside the peers on the same networks; and from a photo to a name, with 10,000 people enrolled."""

import argparse
import tempfile
import warnings
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import torch
from mmengine.registry import MODELS

from shufflenet_backbone import Predictor, export
from shufflenet_backbone.configs.files import shipped_configs
from shufflenet_backbone.configs.parts import dicts_in
from shufflenet_backbone.exporting.ncnn_format import _with_known_shuffles
from shufflenet_backbone.graph.calibration import calibrate
from shufflenet_backbone.kernels import Accelerated
from shufflenet_backbone.tasks.pixel_model import as_batch
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_runtime import Model, Recogniser
from shufflenet_runtime.faces.finding import LEAST_SCORE, TEMPLATE, searched_side_for
from shufflenet_runtime.geometry import Size

from .peers import Peers, Runner, fastest
from .timing import interleaved, print_header, print_row

PEOPLE = 10_000


class OnNormalised(torch.nn.Module):
    """The peers are spared the normalising, which ours do."""

    def __init__(self, embedder: torch.nn.Module) -> None:
        super().__init__()
        self.backbone, self.head = embedder.backbone, embedder.head

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone(images)[-1])


def peers_of(embedder: torch.nn.Module, folder: Path) -> tuple[dict[str, Runner], np.ndarray]:
    network, images = OnNormalised(embedder).eval(), torch.randn(1, 3, 112, 112)
    return Peers.of_module(network, images, folder, True, _with_known_shuffles(network)).runners(1), images.numpy()


@torch.no_grad()
def time_networks(folder: Path) -> None:
    print_header("Embedder, ms", "Fastest FP32 peer", "Ours FP32", "Gain", "Fastest peer", "Ours INT8", "Gain")
    for name in (name for name in shipped_configs() if name.startswith("arcface")):
        for part in dicts_in(config := read_config(name).model):
            part.pop("init_cfg", None)
        model, pixels = (
            MODELS.build(config).eval(),
            as_batch(np.random.randint(256, size=(112, 112, 3), dtype=np.uint8)),
        )
        runners, images = peers_of(model, folder)
        fp32 = Accelerated(model.network, 1)
        int8 = Accelerated(model.network, 1, calibrate(fp32.graph_for, [pixels]))
        jobs = {peer: partial(run, images) for peer, run in runners.items()}
        ms = interleaved(jobs | dict(fp32=partial(fp32, pixels), int8=partial(int8, pixels)), rounds=9)
        plain, best = ms[fastest(ms, "FP32")], fastest(ms)
        print_row(
            f"`{name}`",
            plain,
            ms["fp32"],
            plain / ms["fp32"],
            f"{ms[best]:.2f} {best}",
            ms["int8"],
            ms[best] / ms["int8"],
        )


def peer_job(
    detector: cv2.FaceDetectorYN, embed: Runner, gallery: np.ndarray, flag: int, side: int, file: str
) -> list[int]:
    """The same steps, with OpenCV around the fastest peer."""
    image = cv2.imread(file, flag)
    scale = side / max(image.shape)
    small, rows = cv2.resize(image, None, fx=scale, fy=scale), []
    detector.setInputSize(small.shape[1::-1])
    for face in detector.detect(small)[1]:
        moving = cv2.estimateAffinePartial2D(face[4:14].reshape(5, 2) / scale, TEMPLATE, method=cv2.LMEDS)[0]
        blob = cv2.dnn.blobFromImage(
            cv2.warpAffine(image, moving, (112, 112)), 1 / 58, mean=(124, 116, 104), swapRB=True
        )
        rows.append((gallery @ embed(blob)[0][0]).argmax())
    return rows


def time_jobs(options: argparse.Namespace, folder: Path) -> None:
    runners, images = peers_of(Predictor(options.checkpoint, engine="torch").model, folder)
    embed = runners[fastest(interleaved({name: partial(run, images) for name, run in runners.items()}))]
    model = Model(export(options.checkpoint, "native", folder / "model", precision="int8").folder, 1)
    gallery = Recogniser.new_gallery(model, options.yunet)
    gallery.add(list(map(str, range(PEOPLE))), list(np.random.randn(PEOPLE, 128) / 12))
    ours, detector = (
        Recogniser(model, gallery, threads=1),
        cv2.FaceDetectorYN.create(str(options.yunet), "", (32, 32), LEAST_SCORE),
    )
    print_header("ms from a JPEG to its names", "Peer", "`Recogniser`", "Gain")
    for size, flag in {(640, 480): cv2.IMREAD_COLOR, (4000, 3000): cv2.IMREAD_REDUCED_COLOR_4}.items():
        cv2.imwrite(
            file := str(folder / "photo.jpg"),
            cv2.resize(cv2.imread(str(options.photo)), size, interpolation=cv2.INTER_CUBIC),
        )
        jobs = dict(
            peer=partial(peer_job, detector, embed, gallery.vectors, flag, searched_side_for(Size(*size)), file),
            ours=partial(ours, file),
        )
        ms = interleaved(jobs, rounds=9)
        print_row("{}x{}".format(*size), *ms.values(), ms["peer"] / ms["ours"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="an embedder's")
    parser.add_argument("yunet", type=Path)
    parser.add_argument("photo", type=Path, help="with a face in it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    with tempfile.TemporaryDirectory() as folder:
        time_networks(Path(folder))
        print()
        time_jobs(options, Path(folder))


if __name__ == "__main__":
    main()
