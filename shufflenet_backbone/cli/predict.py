"""Run a checkpoint or an export on images, videos or a camera, and write drawn pictures and JSON."""

import argparse
import sys
from pathlib import Path

from ..errors import FileError, InputError
from . import arguments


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
    from shufflenet_runtime.boxes import BoxDecoder
    from shufflenet_runtime.sources import is_video, without_secrets

    from ..workflow.folder_prediction import job_of, list_images, open_model, output_folder, predict_files, with_gallery
    from ..workflow.results_file import NAME

    videos, pictures = [source for source in options.sources if is_video(source)], not options.no_pictures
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
    out, failures = output_folder(options.out, job := job_of(digest, paths, files, pictures)), list[FileError]()
    if files:
        try:
            done, failures, too_large = predict_files(model, files, out, job, pictures)
        except (KeyboardInterrupt, OSError):
            print(f"Stopped. The results so far are in {out / NAME}; the same command does the rest.", file=sys.stderr)
            raise
        print(f"{done} of {done + len(failures)} images done: {out / NAME}")
        if too_large:
            print(
                f"{too_large} of them had to be shrunk or squashed so far that small things are lost. Try --tile.",
                file=sys.stderr,
            )
    if options.labels and not failures:
        from ..workflow.prelabels import write_prelabels

        print(f"Model-labelled data: {write_prelabels(out / NAME, files, options.labels)}")
    for video in videos:
        from ..workflow.video_prediction import predict_video

        try:
            print(f"{without_secrets(video)} done: {predict_video(model, video, out, pictures)}")
        except FileError as error:
            failures.append(error)
        except KeyboardInterrupt:
            print(f"Stopped. The frames so far are in {out / 'videos'}.", file=sys.stderr)
            raise
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0
