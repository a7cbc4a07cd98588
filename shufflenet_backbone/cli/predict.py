"""Run a checkpoint or an export on images, videos or a camera, and write drawn pictures and JSON."""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import FileError, InputError
from . import arguments

if TYPE_CHECKING:
    from shufflenet_runtime.pipeline import Pipeline

    from ..predicting.results_file import ResultsFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of ``shufflenet predict``."""
    parser.add_argument("model", help="a checkpoint, or an export's folder")
    parser.add_argument(
        "sources", nargs="+", metavar="SOURCE", help="images, folders of them, videos, a camera's number or a URL"
    )
    parser.add_argument("--out", type=Path, metavar="DIR", help="a new or empty folder (default: predictions/N)")
    arguments.add_score_threshold(parser)
    arguments.add_tile(parser)
    parser.add_argument("--no-pictures", action="store_true", help="write only JSON and masks, which is quicker")
    parser.add_argument(
        "--labels", choices=["coco", "yolo", "voc"], help="also write the boxes as a data set, to correct"
    )
    parser.add_argument("--gallery", type=Path, metavar="FILE", help="name the faces, from `shufflenet enrol`'s file")
    parser.add_argument(
        "--false-accept-rate", type=arguments.fraction, metavar="RATE", help="of naming a stranger (default: 0.001)"
    )
    parser.add_argument("--config", help="a config file or name, for a checkpoint without its own")
    arguments.add_engine(parser)
    arguments.add_config_options(parser)


def run(options: argparse.Namespace) -> int:
    """Write the results of every image and video, and return 1 if any failed."""
    from shufflenet_runtime.results import BoxDecoder
    from shufflenet_runtime.video.sources import is_video

    from ..predicting.folders import job_of, list_images, open_model, output_folder, with_gallery
    from ..predicting.results_file import job_in

    videos = [source for source in options.sources if is_video(source)]
    paths = [Path(source) for source in options.sources if source not in videos]
    files = list_images(paths, options.out or Path("predictions"))
    own = "model", "sources", "out", "no_pictures", "score_threshold", "tile", "labels", "gallery", "false_accept_rate"
    settings = arguments.given(options, *own)
    if options.false_accept_rate is not None and not options.gallery:
        raise InputError("--false-accept-rate is for --gallery")
    model, digest = open_model(
        options.model, len(files), bool(videos), options.score_threshold, options.tile, **settings
    )
    if options.gallery:
        model, digest = with_gallery(model, digest, options.gallery, options.false_accept_rate, len(files))
    if options.labels and (videos or not isinstance(model.spec.decoder, BoxDecoder)):
        raise InputError("--labels writes a detector's boxes, for images")
    job = job_of(digest, options.sources, files, not options.no_pictures)
    out = output_folder(options.out, job)
    try:
        with job_in(out, job, model.classes) as results:
            if files:
                _run_images(model, files, results, options)
            if videos:
                _run_videos(model, videos, results, options)
    except (KeyboardInterrupt, OSError):
        print(f"Stopped. The results so far are in {out}; the same command does the rest.", file=sys.stderr)
        raise
    return 1 if results.failures else 0


def _run_images(model: "Pipeline", files: dict[Path, str], results: "ResultsFile", options: argparse.Namespace) -> None:
    from ..predicting.folders import predict_files

    too_large = predict_files(model, files, results, not options.no_pictures)
    print(f"{results.count} of {results.count + len(results.failures)} images done: {results.path}")
    if too_large:
        cause = "had to be shrunk or squashed so far that small things are lost"
        print(f"{too_large} of them {cause}. Try --tile.", file=sys.stderr)
    for failure in results.failures:
        print(f"error: {failure}", file=sys.stderr)
    if options.labels and results.count:
        from ..predicting.drafts import write_prelabels

        print(f"Model-labelled data: {write_prelabels(results.path, files, options.labels)}")


def _run_videos(model: "Pipeline", videos: list[str], results: "ResultsFile", options: argparse.Namespace) -> None:
    from shufflenet_runtime.video.sources import name_of

    from ..predicting.videos import predict_videos

    def report(failure: FileError) -> None:
        print(f"error: {failure}", file=sys.stderr)  # at once, since other cameras may go on for days
        results.failures.append(failure)

    with closing(predict_videos(model, videos, results.path.parent, not options.no_pictures, report)) as finished:
        for job in finished:
            print(f"{name_of(job.source)} done: {job.results}")
