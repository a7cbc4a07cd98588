"""Lists the published weights that a config can name. Every accuracy here is the publisher's figure."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import FileError
from .downloads import download_checkpoint, download_verified


@dataclass(frozen=True)
class Entry:
    """A published checkpoint: where it is, which backbone it fits, and its ImageNet accuracy in percent."""

    name: str
    backbone: dict[str, Any]  # arguments of ShuffleNet
    url: str
    digest: str  # "algorithm:leading hex digits", of the checkpoint once unzipped
    licence: str  # of the publishing project; ImageNet's own terms apply too
    top1: float | None
    top5: float
    resize: int = 256  # the short side, before a central crop of 224; RGB with ImageNet's mean and std


def _pytorchcv(groups: int, width: float, release: str, top5_error: int, sha1: str) -> Entry:
    """Return an entry of pytorchcv's. ``top5_error`` is in hundredths of a point, as its file names have it."""
    suffix = {0.25: "wd4", 0.5: "wd2", 0.75: "w3d4", 1: "w1"}[width]
    file = f"shufflenet_g{groups}_{suffix}-{top5_error:04}-{sha1[:8]}.pth.zip"
    url = f"https://github.com/osmr/imgclsmob/releases/download/{release}/{file}"
    return Entry(
        name=f"pytorchcv_v1_g{groups}_x{width}",
        backbone=dict(arch="v1", groups=groups, widen_factor=width),
        url=url,
        digest=f"sha1:{sha1}",
        licence="MIT",
        top1=None,
        top5=(10000 - top5_error) / 100,
    )


def _torchvision(width: float, file: str, top1: float, top5: float, resize: int) -> Entry:
    return Entry(
        name=f"torchvision_v2_x{width}",
        backbone=dict(arch="v2", widen_factor=width),
        url=f"https://download.pytorch.org/models/shufflenetv2_{file}.pth",
        digest=_digest_in_name(file),
        licence="BSD-3-Clause",
        top1=top1,
        top5=top5,
        resize=resize,
    )


def _mmpretrain(name: str, backbone: dict[str, Any], file: str, top1: float, top5: float) -> Entry:
    model = f"shufflenet_{backbone['arch']}"
    return Entry(
        name=f"mmpretrain_{name}",
        backbone=backbone,
        url=f"https://download.openmmlab.com/mmclassification/v0/{model}/{model}_batch1024_imagenet_{file}.pth",
        digest=_digest_in_name(file),
        licence="Apache-2.0",
        top1=top1,
        top5=top5,
    )


def _digest_in_name(file: str) -> str:
    """Return the digest of a file whose name, as torch.hub expects, ends in a dash and the start of its SHA-256."""
    return "sha256:" + file.partition("-")[2]


_ENTRIES = [
    _pytorchcv(1, 0.25, "v0.0.134", 3729, "47dbd0f279da6d3056079bb79ad39cabbb3b9415"),
    _pytorchcv(3, 0.25, "v0.0.135", 3653, "6abdd65e087e71f80345415cdf7ada6ed2762d60"),
    _pytorchcv(1, 0.5, "v0.0.174", 2261, "dae4bdadd7d48bee791dff2a08cd697cff0e9320"),
    _pytorchcv(3, 0.5, "v0.0.167", 2080, "ccaacfc8d9ac112c6143269df6e258fd55b662a7"),
    _pytorchcv(1, 0.75, "v0.0.218", 1711, "161cd24aa0b2e2afadafa69b44a28af222f2ec7a"),
    _pytorchcv(3, 0.75, "v0.0.219", 1650, "3f3b0aef0ce3174c78ff42cf6910c6e34540fc41"),
    _pytorchcv(1, 1.0, "v0.0.223", 1389, "4cfb65a30761fe548e0b5afbb5d89793ec41e4e9"),
    _pytorchcv(2, 1.0, "v0.0.241", 1363, "07256203e217a7b31f1c69a5bd38a6674bce75bc"),
    _pytorchcv(3, 1.0, "v0.0.244", 1348, "ce54f64ecff87556a4303380f46abaaf649eb308"),
    _pytorchcv(4, 1.0, "v0.0.245", 1335, "e2415f8270a4b6cbfe7dc97044d497edbc898577"),
    _pytorchcv(8, 1.0, "v0.0.250", 1342, "9a979b365424addba75c559a61a77ac7154b26eb"),
    _mmpretrain("v1_g3_x1.0", dict(arch="v1", groups=3), "20200804-5d6cec73", 68.13, 87.81),
    _mmpretrain("v2_x1.0", dict(arch="v2"), "20200812-5bf4721e", 69.55, 88.92),
    _torchvision(0.5, "x0.5-f707e7126e", 60.552, 81.746, 256),
    _torchvision(1.0, "x1-5666bf0f80", 69.362, 88.316, 256),
    _torchvision(1.5, "x1_5-3c479a10", 72.996, 91.086, 232),
    _torchvision(2.0, "x2_0-8be3c8ee", 76.230, 93.006, 232),
]
CATALOGUE = {entry.name: entry for entry in _ENTRIES}


@dataclass(frozen=True)
class Detector:
    """A published COCO detector: a zip of ncnn's two files, and its mAP on val2017 in percent."""

    url: str
    digests: tuple[str, ...]  # as for an ``Entry``: of the zip, or else of its .param and its .bin
    coco_map: float
    licence: str = "Apache-2.0"
    credit: str = "NanoDet-Plus, by RangiLyu"


_NANODET = "https://github.com/RangiLyu/nanodet/releases/download/v1.0.0-alpha-1"
DETECTORS = {
    "nanodet_plus_m_416": Detector(
        f"{_NANODET}/nanodet-plus-m_416_ncnn.zip",
        (
            "sha256:d79e18ecd8595081bb29fdf0c790a47fcea96fbf58598350569a92e71e915b72",
            "sha256:f7555ca6cb9650ee41e2f0a53fdf46b6e187a2a09792208d8c3eec033b6ac615",
        ),
        30.4,
    ),
    "nanodet_plus_m_x1.5_416": Detector(
        f"{_NANODET}/nanodet-plus-m-1.5x_416_ncnn.zip",
        ("sha256:6bb45a1593b6f593952fa42d28ccc2f83347db04131a815901eedec4f58e8177",),
        34.1,
    ),
}

# YuNet, by Wu, Peng and Yu (Apache-2.0), which finds faces and five landmarks: its URL and its digest.
_YUNET = "https://github.com/ShiqiYu/libfacedetection.train/raw/02246e79b1e976c83d1e135a85e0628120c93769"
FACE_DETECTORS = {
    "yunet_n": (
        f"{_YUNET}/onnx/yunet_n_dynamic.onnx",
        "sha256:104ee26c71d5c270ce79a6b3dced91c91013260d29a6bf18f9296c5b8c4c2b12",
    )
}


def locate(source: str | Path) -> Path:
    """Return the local file for a path, a catalogue name or a URL. Downloads go into torch.hub's cache."""
    source = str(source)
    if source in CATALOGUE:
        return download_verified(CATALOGUE[source].url, CATALOGUE[source].digest)
    if source in DETECTORS:
        return download_verified(DETECTORS[source].url, *DETECTORS[source].digests)
    if source in FACE_DETECTORS:
        return download_verified(*FACE_DETECTORS[source])
    if source.startswith(("http://", "https://")):
        return download_checkpoint(source)

    path = Path(source).expanduser()
    looks_like_a_name = path.name == source and path.suffix not in (".pth", ".pt")
    if "://" in source or (not path.exists() and looks_like_a_name):
        raise FileError(source, f"neither a file nor one of {', '.join([*DETECTORS, *CATALOGUE])}")
    return path
