"""Taking a work folder over for a run, without losing what any run has left there."""

import logging
from pathlib import Path

from mmengine.logging import print_log

from ..atomic import write_atomically
from . import checkpoints
from .best import Best
from .curves import History


def take_over(folder: Path, resumed_from: Path | None, history: History, best: Best | None, seed: int) -> None:
    """Set any other run's files aside. A resumed run brings its best weights along, and keeps its own checkpoint.

    Args:
        resumed_from: The checkpoint that the run goes on from, if it does.
        history: The run's scores so far. They are forgotten if the weights that earned them have gone.
        best: The best of those scores.
        seed: The run's seed, by which its files are told from another run's.
    """
    newest = checkpoints.newest(folder) if resumed_from else None
    continues_folder = bool(newest and resumed_from and newest.samefile(resumed_from))
    if continues_folder and (folder / checkpoints.BEST).exists():
        return

    history.bests = {}
    brought = {}
    if resumed_from and best:
        brought = _best_files_in(resumed_from.parent, best, seed)
        if not brought:
            history.scores = []
    if resumed_from and resumed_from.parent.samefile(folder):
        brought.setdefault(resumed_from.name, resumed_from)
    contents = {name: file.read_bytes() for name, file in brought.items()}

    archive = None if continues_folder else checkpoints.set_aside(folder)
    if archive:
        print_log(f"The earlier run's checkpoints were moved to {archive}", "current")
    for name, content in contents.items():
        write_atomically(folder / name, content)


def forget_scores_of_other_images(folder: Path, history: History, validation_digest: int) -> None:
    """Begin the choice of best.pth again if the validation images have changed, since the scores cannot be compared."""
    if history.scores and history.images_digest not in (0, validation_digest):
        history.scores = []
        history.bests = {}
        kept = folder / checkpoints.SUPERSEDED
        write_atomically(kept, (folder / checkpoints.BEST).read_bytes())
        message = f"The validation images have changed, so best.pth is chosen afresh. The earlier one is kept as {kept}"
        print_log(message, "current", logging.WARNING)
    history.images_digest = validation_digest


def _best_files_in(source: Path, best: Best, seed: int) -> dict[str, Path]:
    """Return the files of a run's best weights by the names that they should get, or none if they have gone."""
    leader = checkpoints.saved_at(source, best.step, seed)
    if leader is None:
        message = (
            f"The run's best weights so far, which scored {best.score:.3f} at step {best.step:,}, are no longer "
            f"in {source}. So best.pth is chosen among those to come."
        )
        print_log(message, "current", logging.WARNING)
        return {}
    files = {checkpoints.BEST: leader}
    if (source / checkpoints.START).exists():
        files[checkpoints.START] = source / checkpoints.START
    return files
