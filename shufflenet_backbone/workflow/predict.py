"""Running a checkpoint or an export on images and videos. With an export, this imports no PyTorch."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from shufflenet_runtime.pipeline import Pipeline, checked_threshold
from shufflenet_runtime.tiles.tiling import Tile
from shufflenet_runtime.video.sources import is_camera, is_video, name_of

from ..argument_types import check_cfg_options
from ..configs.ranges import SWITCH
from ..errors import FileError, InputError
from ..inference.opening import open_model, with_gallery
from ..inference.worker_pool import worker_pool
from ..notes import notes
from ..paths import check_is_path, check_url_is_well_formed, checked_path, checked_path_text
from ..predicting.folders import list_images
from ..predicting.images import ImageJob
from ..predicting.jobs import DEFAULT_PARENT, job_digest, output_folder
from ..predicting.results_file import ResultsFile, open_results

Source = str | Path | int  # an image, a folder of images, a video, a URL or a camera's number
OnWritten = Callable[[str, Path], object]


class Predicted(NamedTuple):
    """Where a job's results are, and what it did and could not do."""

    folder: Path
    images: int  # that have results, counting each page of a stack
    videos: int  # that were run to their end
    failures: list[FileError]  # each has the ``file`` and the ``cause``
    draft: Path | None  # the model-labelled data set, if ``labels`` asked for one


def predict(
    model: str | Path,
    sources: Source | Iterable[Source],
    *,
    out: str | Path | None = None,
    score_threshold: float | None = None,
    tile: Tile = None,
    no_pictures: bool = False,
    labels: str | None = None,
    gallery: str | Path | None = None,
    false_accept_rate: float | None = None,
    config: str | Path | None = None,
    engine: str | None = None,
    precision: str | None = None,
    calibration_root: str | Path | None = None,
    image_size: int | tuple[int, int] | None = None,
    cfg_options: Mapping[str, object] | None = None,
    on_written: OnWritten | None = None,
) -> Predicted:
    """Run a model on images and videos, and write its results into a folder, as ``shufflenet predict`` does.

    A file that cannot be read does not stop the job, and is listed in the result's ``failures``. If a job was stopped
    or had failures, the same call does what is left. For results in memory, use ``Predictor``.

    The arguments from ``config`` to ``cfg_options`` are only for a checkpoint.

    Args:
        model: A checkpoint, the name of published weights, or an export's folder.
        sources: An image, a folder of images, a video, a camera's number or a URL; or a list of those.
        out: A new or empty folder. By default, the first free one of ``predictions/1``, ``predictions/2`` and so on.
        score_threshold: Leave out boxes that score less, from 0 to 1. By default, the model's.
        tile: Take large images in windows of this size, or of the usual one if True. By default, as it was trained.
        no_pictures: Write only JSON and masks, which is quicker.
        labels: ``"coco"``, ``"yolo"`` or ``"voc"``, to write a detector's boxes as a data set too, for correcting.
        gallery: A file from ``shufflenet enrol``, to name the faces with an embedder.
        false_accept_rate: With ``gallery``, the chance that a stranger gets a name. By default, 0.001.
        config: A config file or a shipped config's name, for a checkpoint without its own.
        engine: ``"kernels"``, ``"torch"``, or by default ``"auto"``, which takes the kernels for a long job.
        precision: ``"fp32"`` by default, or ``"int8"`` on the kernels.
        calibration_root: A folder of images to calibrate INT8 on. By default, the training data.
        image_size: The input's side, or its width and height, in place of the trained one.
        cfg_options: Settings of the config to override, by their dotted keys.
        on_written: Is called with a description and a path as soon as the images, the data set or a video is done.

    Raises:
        InputError: An argument is wrong, or the model cannot be opened.
    """
    check_is_path("model", model)
    source_list = _checked_sources(sources)
    out = None if out is None else checked_path("out", out)
    gallery = None if gallery is None else checked_path("gallery", gallery)
    checked_threshold(score_threshold)
    SWITCH.check("no_pictures", no_pictures)
    _check_false_accept_rate(false_accept_rate, gallery)
    check_cfg_options(cfg_options)
    if on_written is not None and not callable(on_written):
        raise InputError(f"on_written must be a function; got {type(on_written).__name__}")
    checkpoint_options = _without_none(
        config=checked_path_text("config", config),
        engine=engine,
        precision=precision,
        calibration_root=checked_path_text("calibration_root", calibration_root),
        image_size=image_size,
        cfg_options=cfg_options or None,
    )
    pictures = not no_pictures
    announce = on_written or (lambda description, path: None)

    videos = [source for source in source_list if is_video(source)]
    image_sources = [Path(str(source)) for source in source_list if source not in videos]
    images = list_images(image_sources, out or DEFAULT_PARENT)

    opened = open_model(model, len(images), bool(videos), score_threshold, tile, **checkpoint_options)
    if gallery:
        opened = with_gallery(opened, gallery, false_accept_rate, len(images))
    pipeline = opened.pipeline
    if labels is not None:
        from ..predicting import drafts  # only here, since it needs lxml

        drafts.check_draft(labels, pipeline.spec, bool(videos))

    job = job_digest(opened.digest, source_list, images, pictures)
    folder = output_folder(out, job)
    draft = None
    videos_done = 0
    try:
        with open_results(folder, job, pipeline.classes) as results:
            if images:
                _run_images(pipeline, images, results, pictures, announce)
            if labels is not None and results.count:
                draft = drafts.write_draft(results.path, images, labels)
                announce("Model-labelled data", draft)
            if videos:
                videos_done = _run_videos(pipeline, videos, results, pictures, announce)
    except (KeyboardInterrupt, OSError):
        notes.warning(f"Stopped. The results so far are in {folder}; the same command does the rest.")
        raise
    return Predicted(folder, results.count, videos_done, results.failures, draft)


def _run_images(
    model: Pipeline, images: dict[Path, str], results: ResultsFile, pictures: bool, announce: OnWritten
) -> None:
    """Predict on the images, and then tell the user how that went."""
    job = ImageJob(model, images, results, pictures)
    with worker_pool(job.workers) as pool:
        job.run(pool)
    total = results.count + len(results.failures)
    announce(f"{results.count} of {total} images done", results.path)
    if job.too_large:
        cause = "had to be shrunk or squashed so far that small things are lost"
        notes.warning(f"{len(job.too_large)} of them {cause}. Try --tile.")
    for failure in results.failures:
        notes.error(f"error: {failure}")


def _run_videos(
    model: Pipeline, videos: Sequence[Source], results: ResultsFile, pictures: bool, announce: OnWritten
) -> int:
    """Predict on the videos, and return how many came to their end."""
    from ..predicting.videos import predict_videos  # only here, since it needs PyAV

    def on_failure(failure: FileError) -> None:
        notes.error(f"error: {failure}")  # at once, since other cameras may go on for days
        results.failures.append(failure)

    done = 0
    with closing(predict_videos(model, videos, results.path.parent, pictures, on_failure)) as finished_jobs:
        for job in finished_jobs:
            announce(f"{name_of(job.source)} done", job.results)
            done += 1
    return done


def _checked_sources(sources: Source | Iterable[Source]) -> list[Source]:
    """Return one source or several as a list. Raise ``InputError`` if there is none, or one is of no known kind."""
    source_list: list[Any]
    # The items of an image's bytes would pass for cameras' numbers.
    if isinstance(sources, Iterable) and not isinstance(sources, str | bytes | bytearray | memoryview):
        source_list = list(sources)
    else:
        source_list = [sources]
    if not source_list:
        raise InputError("sources is empty; give an image, a folder, a video, a camera's number or a URL")
    for source in source_list:
        is_camera_number = isinstance(source, int) and is_camera(source)
        if not is_camera_number and not isinstance(source, str | os.PathLike):
            kinds = "a path, a URL or a camera's number from 0 to 999"
            raise InputError(f"each of sources must be {kinds}; got {type(source).__name__}")
        check_url_is_well_formed(source)
    return source_list


def _check_false_accept_rate(rate: object, gallery: Path | None) -> None:
    """Raise ``InputError`` if a rate is not a number, or has no gallery. The recogniser checks its range."""
    if rate is None:
        return
    if gallery is None:
        raise InputError("--false-accept-rate is for --gallery")
    if not isinstance(rate, Real):
        raise InputError(f"false_accept_rate must be a number; got {rate!r}")


def _without_none(**options: object) -> dict[str, object]:
    return {name: value for name, value in options.items() if value is not None}
