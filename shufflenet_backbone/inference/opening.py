"""Opening the models that a command names. PyTorch is imported only for a checkpoint or a download."""

import hashlib
import os
from pathlib import Path
from typing import Any, NamedTuple

from shufflenet_runtime import Model
from shufflenet_runtime.export_folder import DESCRIPTION
from shufflenet_runtime.pipeline import Pipeline
from shufflenet_runtime.tiles.tiling import Tile

from ..errors import FileError, InputError

USUAL_FACE_DETECTOR = "yunet_n"
# These two only help to judge whether a job is long enough for the kernels.
TYPICAL_TILES = 20  # in an image
TYPICAL_FRAMES = 1000  # in a video
_EXPORT_SUFFIXES = (".onnx", ".so", ".json", ".param")


class OpenModel(NamedTuple):
    """A model that is ready to be called."""

    pipeline: Pipeline
    digest: str  # of its files and of the options that change its results


def open_model(
    source: str | Path,
    images: int,
    has_videos: bool = False,
    score_threshold: float | None = None,
    tile: Tile = None,
    **checkpoint_options: Any,
) -> OpenModel:
    """Open an export or a checkpoint for a job.

    Args:
        source: An export's folder, or a checkpoint's file, URL or catalogue name.
        images: How many images the job has.
        has_videos: Whether it has videos too.
        score_threshold: The least score of a box that is kept. By default, the model's.
        tile: The size of the windows in which to take large images, as for ``Predictor``.
        checkpoint_options: Further arguments of ``Predictor``. An export takes none.
    """
    path = Path(source)
    if path.suffix in _EXPORT_SUFFIXES and path.with_name(DESCRIPTION).exists():
        raise FileError(source, f"is one file of an export; give its folder, {path.parent}")
    threads = _threads_for(images)
    pipeline: Pipeline
    if path.is_dir():
        if checkpoint_options:
            flag = next(iter(checkpoint_options)).replace("_", "-")
            raise InputError(f"--{flag} is for a checkpoint; {source} is an export")
        pipeline = Model(source, threads, score_threshold, tile)
        files = [file for file in sorted(path.glob("*.*")) if file.is_file()]
        content = b"".join(hashlib.sha256(file.read_bytes()).digest() for file in files)
    else:
        from ..weights.files import stored_bytes
        from .predictor import Predictor

        expected_images = images * TYPICAL_TILES if tile else images
        if has_videos:
            expected_images += TYPICAL_FRAMES
        pipeline = Predictor(
            source,
            score_threshold=score_threshold,
            threads=threads,
            expected_images=expected_images,
            tile=tile,
            **checkpoint_options,
        )
        content = stored_bytes(pipeline.trained.path)
    pipeline.spec.check_takes_threshold(score_threshold)
    settings = os.fsencode(repr((pipeline.spec, score_threshold, checkpoint_options)))
    return OpenModel(pipeline, hashlib.sha256(content + settings).hexdigest())


def with_gallery(embedder: OpenModel, gallery: Path, false_accept_rate: float | None, images: int) -> OpenModel:
    """Return a model that gives the gallery's names to what the embedder sees, for a job of so many images."""
    from shufflenet_runtime.faces.recogniser import USUAL_FALSE_ACCEPT_RATE, Recogniser

    if false_accept_rate is None:
        false_accept_rate = USUAL_FALSE_ACCEPT_RATE
    recogniser = Recogniser(embedder.pipeline, gallery, false_accept_rate, threads=_threads_for(images))
    content = f"{embedder.digest} {false_accept_rate}".encode() + gallery.read_bytes()
    return OpenModel(recogniser, hashlib.sha256(content).hexdigest())


def face_detector_file(source: str | Path | None) -> Path:
    """Return the file of a face detector, given by its path or catalogue name. By default, that is the usual one."""
    if source and Path(source).is_file():
        return Path(source)
    from ..weights.catalogue import FACE_DETECTORS, locate

    if source is not None and source not in FACE_DETECTORS:
        raise InputError(f"{source}: neither a file nor one of {', '.join(FACE_DETECTORS)}")
    try:
        return locate(source or USUAL_FACE_DETECTOR)
    except InputError as error:
        advice = str(error).rstrip(".")
        raise InputError(f"{advice} with --face-detector") from None


def _threads_for(images: int) -> int | None:
    """Return how many threads work on one image, or None for all. Several images at once use the cores better."""
    return 1 if images > 1 else None
