"""Time the embedders beside the peers, and the way from a photo to its names with 10,000 people enrolled."""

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
from shufflenet_backbone.exporting.ncnn_format import with_known_shuffles
from shufflenet_backbone.graph.calibration import calibrate
from shufflenet_backbone.kernels import Accelerated
from shufflenet_backbone.tasks.pixel_model import as_batch
from shufflenet_backbone.tasks.reading import read_config
from shufflenet_runtime import Model, Recogniser
from shufflenet_runtime.faces.finding import LEAST_SCORE, TEMPLATE, searched_side_for
from shufflenet_runtime.geometry import Size

from .peers import Peers, Runner, calls_on, comparison_cells, fastest
from .tables import print_header, print_row
from .timing import interleaved

PEOPLE = 10_000
FACE_SIDE = 112
EMBEDDING_LENGTH = 128
# For each width and height of photo, how the peer has OpenCV decode it.
READ_FLAGS = {(640, 480): cv2.IMREAD_COLOR, (4000, 3000): cv2.IMREAD_REDUCED_COLOR_4}


class _WithoutNormalising(torch.nn.Module):
    """An embedder that takes normalised floats. The peers are spared that step, though our time includes it."""

    def __init__(self, embedder: torch.nn.Module) -> None:
        super().__init__()
        self.backbone = embedder.backbone
        self.head = embedder.head

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self.head(self.backbone(images)[-1])


def _in_peers(embedder: torch.nn.Module, folder: Path) -> tuple[dict[str, Runner], np.ndarray]:
    """Return an embedder in each peer, and a batch to give them."""
    network = _WithoutNormalising(embedder).eval()
    images = torch.randn(1, 3, FACE_SIDE, FACE_SIDE)
    peers = Peers.of_module(network, images, folder, module_for_ncnn=with_known_shuffles(network))
    return peers.runners(threads=1), images.numpy()


def _compare_embedders(folder: Path) -> None:
    """Print a table of the time of each shipped embedder's network."""
    print_header("Embedder, ms", "Fastest FP32 peer", "Ours FP32", "Gain", "Fastest peer", "Ours INT8", "Gain")
    for config_name in shipped_configs():
        if not config_name.startswith("arcface"):
            continue
        ms = _time_embedder(config_name, folder)
        print_row(f"`{config_name}`", *comparison_cells(ms))


@torch.no_grad()
def _time_embedder(config_name: str, folder: Path) -> dict[str, float]:
    """Return the milliseconds of a config's network in each peer, and on our kernels at each precision."""
    model_config = read_config(config_name).model
    for part in dicts_in(model_config):
        part.pop("init_cfg", None)  # random weights will do
    model = MODELS.build(model_config).eval()
    pixels = as_batch(np.random.randint(256, size=(FACE_SIDE, FACE_SIDE, 3), dtype=np.uint8))
    runners, images = _in_peers(model, folder)
    fp32 = Accelerated(model.network, 1)
    int8 = Accelerated(model.network, 1, calibrate(fp32.graph_for, [pixels]))

    contenders = calls_on(images, runners)
    contenders["fp32"] = partial(fp32, pixels)
    contenders["int8"] = partial(int8, pixels)
    return interleaved(contenders, rounds=9)


def _recognise_with_peer(
    detector: cv2.FaceDetectorYN, embed: Runner, gallery: np.ndarray, read_flag: int, searched_side: int, file: str
) -> list[int]:
    """Return the gallery's nearest row for each face in a file. These are ``Recogniser``'s steps, done in OpenCV."""
    image = cv2.imread(file, read_flag)
    scale = searched_side / max(image.shape)
    searched = cv2.resize(image, None, fx=scale, fy=scale)
    height, width = searched.shape[:2]
    detector.setInputSize((width, height))
    _, faces = detector.detect(searched)

    nearest_rows = []
    for face in faces:
        landmarks = face[4:14].reshape(5, 2) / scale  # they follow the box's four numbers
        alignment, _ = cv2.estimateAffinePartial2D(landmarks, TEMPLATE, method=cv2.LMEDS)
        aligned = cv2.warpAffine(image, alignment, (FACE_SIDE, FACE_SIDE))
        batch = cv2.dnn.blobFromImage(aligned, 1 / 58, mean=(124, 116, 104), swapRB=True)
        embedding = embed(batch)[0][0]
        nearest_rows.append((gallery @ embedding).argmax())
    return nearest_rows


def _compare_recognition(checkpoint: Path, yunet: Path, photo: Path, folder: Path) -> None:
    """Print a table of the time from a JPEG to its names, beside OpenCV around the fastest peer."""
    runners, images = _in_peers(Predictor(checkpoint, engine="torch").model, folder)
    best_peer = fastest(interleaved(calls_on(images, runners)))
    embed = runners[best_peer]

    exported = export(checkpoint, "native", folder / "model", precision="int8")
    model = Model(exported.folder, threads=1)
    gallery = Recogniser.new_gallery(model, yunet)
    names = [str(number) for number in range(PEOPLE)]
    embeddings = np.random.randn(PEOPLE, EMBEDDING_LENGTH) / 12  # each has a length of about one
    gallery.add(names, list(embeddings))
    recogniser = Recogniser(model, gallery, threads=1)
    detector = cv2.FaceDetectorYN.create(str(yunet), "", (32, 32), LEAST_SCORE)

    print_header("ms from a JPEG to its names", "Peer", "`Recogniser`", "Gain")
    file = str(folder / "photo.jpg")
    for (width, height), read_flag in READ_FLAGS.items():
        resized = cv2.resize(cv2.imread(str(photo)), (width, height), interpolation=cv2.INTER_CUBIC)
        cv2.imwrite(file, resized)
        searched_side = searched_side_for(Size(width, height))
        contenders = dict(
            peer=partial(_recognise_with_peer, detector, embed, gallery.vectors, read_flag, searched_side, file),
            ours=partial(recogniser, file),
        )
        ms = interleaved(contenders, rounds=9)
        print_row(f"{width}x{height}", ms["peer"], ms["ours"], ms["peer"] / ms["ours"])


def main() -> None:
    """Print the embedders' table and the recognition table."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path, help="an embedder's")
    parser.add_argument("yunet", type=Path)
    parser.add_argument("photo", type=Path, help="with a face in it")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    cv2.setNumThreads(1)

    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        _compare_embedders(folder)
        print()
        _compare_recognition(options.checkpoint, options.yunet, options.photo, folder)


if __name__ == "__main__":
    main()
