"""Recognising a job that was stopped, so that the same command finishes it in the same folder."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from shufflenet_runtime.video.sources import VideoSource, name_of

from ..paths import check_output_folder, next_free
from .results_file import has_work_left

DEFAULT_PARENT = Path("predictions")  # of the numbered output folders


def job_digest(model_digest: str, sources: Sequence[VideoSource], names: dict[Path, str], pictures: bool) -> str:
    """Return a digest of all that decides a job's results.

    Images may come and go in a source folder without changing it, unless that renames another image's results.
    """
    renamed = {file: name for file, name in names.items() if Path(name).name != file.stem}
    # A digest of a whole URL would let its password be guessed.
    source_names = [Path(name_of(source)) for source in sources]
    description = repr((model_digest, Path.cwd(), source_names, renamed, pictures))
    return hashlib.sha256(os.fsencode(description)).hexdigest()[:32]


def output_folder(out: Path | None, job: str) -> Path:
    """Return a new or empty folder, or the one in which this job was left unfinished. ``out`` is the user's choice."""
    if out is None:
        return next_free(DEFAULT_PARENT, lambda folder: has_work_left(folder, job))
    if has_work_left(out, job):
        return out
    return check_output_folder(out)
