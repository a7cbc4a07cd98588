"""The checkpoints in a work folder. A resumable one is named for its epoch or its step, as ``epoch_3.pth``."""

import re
import tempfile
import time
from pathlib import Path

from ..errors import InputError
from ..notes import notes
from ..weights.files import read_checkpoint

BEST = "best.pth"
START = "best_at_start.pth"  # the starting weights, kept only where a later validation may make them the best again
SUPERSEDED = "best_on_earlier_images.pth"  # the best of a run whose validation images changed before it was resumed
_OTHER_RESULTS = ("curves.png", "predictions.png", "trained_config.py", "*.int8", "best_*.pth")
_RESUMABLE = re.compile(r"(epoch|iter)_\d+\.pth")


def newest(folder: Path) -> Path | None:
    """Return the readable checkpoint that is furthest on, or None if the folder has no resumable checkpoint.

    Copying changes file times, so this goes by names and contents.

    Args:
        folder: A work folder.
    """
    paths = sorted(_resumable(folder), key=_number_in_name, reverse=True)
    if not paths:
        return None
    # Names cannot order an epoch against a step, so read the step from the last readable file of each kind.
    step_of_path: dict[Path, int] = {}
    for unit in ("epoch", "iter"):
        for path in paths:
            step = _saved_step(path) if _unit_in_name(path) == unit else None
            if step is not None:
                step_of_path[path] = step
                break
    if not step_of_path:
        raise InputError(f"{folder}: none of its checkpoints can be resumed")
    return max(step_of_path, key=lambda path: step_of_path[path])


def saved_at(folder: Path, step: int, seed: int) -> Path | None:
    """Return the file of best weights that a run wrote at some step, or None if the folder no longer has it.

    Args:
        folder: A work folder.
        step: The step at which the weights were saved.
        seed: The run's seed, which tells it from other runs in the same folder.
    """
    for path in (folder / BEST, folder / START):
        try:
            meta = read_checkpoint(path)["meta"]
        except InputError:
            continue
        if meta.get("iter") == step and meta.get("seed") == seed:
            return path
    return None


def set_aside(folder: Path) -> Path | None:
    """Move an earlier run's results into a new subfolder, and return that. Return None if there was no such run.

    Args:
        folder: A work folder.
    """
    results = [*_resumable(folder), *folder.glob(BEST)]
    if not results:
        return None
    for pattern in _OTHER_RESULTS:
        results.extend(folder.glob(pattern))
    archive = Path(tempfile.mkdtemp(prefix=time.strftime("earlier_%Y%m%d_%H%M%S_"), dir=folder))
    archive.chmod(folder.stat().st_mode)  # mkdtemp makes it private
    for path in results:
        path.rename(archive / path.name)
    return archive


class Rotation:
    """Deletes old checkpoints, each only once a newer one is whole. It starts by deleting any half-written files.

    Args:
        folder: The work folder.
        keep: How many resumable checkpoints to keep, or -1 to keep them all.
        steps_per_epoch: The length of an epoch, by which checkpoints of epochs and of steps are put in one order.
    """

    def __init__(self, folder: Path, keep: int, steps_per_epoch: int) -> None:
        self.folder = folder
        self.keep = keep
        self.steps_per_epoch = steps_per_epoch
        for abandoned in folder.glob(".*.partial"):
            if abandoned.is_file():
                abandoned.unlink()

    def retire_before(self, newest: Path) -> None:
        """Delete the oldest checkpoints, until only ``keep`` are left up to the newest.

        Args:
            newest: The checkpoint that has just been written.
        """
        if self.keep <= 0:
            return
        earlier = [path for path in _resumable(self.folder) if self._order(path) < self._order(newest)]
        earlier.sort(key=self._order, reverse=True)
        for path in earlier[self.keep - 1 :]:
            path.unlink()

    def _order(self, path: Path) -> tuple[int, bool]:
        """Return a key to sort by. It goes by the name, since clocks and copying change file times."""
        is_epoch = _unit_in_name(path) == "epoch"
        number = _number_in_name(path)
        step = number * self.steps_per_epoch if is_epoch else number
        return step, is_epoch  # an epoch is saved after its last step


def _resumable(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*.pth") if _RESUMABLE.fullmatch(path.name)]


def _unit_in_name(path: Path) -> str:
    return path.stem.partition("_")[0]


def _number_in_name(path: Path) -> int:
    return int(path.stem.partition("_")[2])


def _saved_step(path: Path) -> int | None:
    """Return the step that a checkpoint records, or None if it records none or cannot be read."""
    try:
        step = int(read_checkpoint(path)["meta"].get("iter", -1))
    except InputError as error:
        notes.warning(f"Passing over {error}")
        return None
    return step if step >= 0 else None
