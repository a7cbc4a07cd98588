"""The checkpoints in a work folder."""

import re
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from mmengine.logging import print_log

from ..errors import InputError
from ..weights.files import read_checkpoint

BEST = "best.pth"
START = "best_at_start.pth"  # kept only where a later validation may give best.pth back to it
SUPERSEDED = "best_on_earlier_images.pth"  # of a run whose validation images changed before it was resumed
_COMPANIONS = ("curves.png", "predictions.png", "trained_config.py", "*.int8", "best_*.pth")
_RESUMABLE = re.compile(r"(epoch|iter)_\d+\.pth")


def _resumable(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*.pth") if _RESUMABLE.fullmatch(path.name)]


def _saved_step(path: Path) -> int:
    try:
        return int(read_checkpoint(path)["meta"].get("iter", -1))
    except InputError as error:
        print_log(f"Passing over {error}", "current")
        return -1


def newest(folder: Path) -> Path | None:
    """The whole checkpoint that is furthest on. Copying changes file times, so this goes by names and contents."""
    paths = sorted(_resumable(folder), key=lambda path: -int(path.stem.partition("_")[2]))
    steps: dict[Path, int] = {}
    for unit in ("epoch", "iter"):
        for path in paths:
            if path.name.startswith(unit) and (step := _saved_step(path)) >= 0:
                steps[path] = step
                break
    if paths and not steps:
        raise InputError(f"{folder}: none of its checkpoints can be resumed")
    return max(steps, key=lambda path: steps[path], default=None)


def saved_at(folder: Path, step: int, seed: int) -> Path | None:
    """The folder's file of best weights that the run with this seed wrote at this step, if it still has one."""
    for path in (folder / BEST, folder / START):
        with suppress(InputError):
            meta = read_checkpoint(path)["meta"]
            if (meta.get("iter"), meta.get("seed")) == (step, seed):
                return path
    return None


def set_aside(folder: Path) -> Path | None:
    """Move an earlier run's results into a new subfolder, which is returned."""
    if not (checkpoints := [*_resumable(folder), *folder.glob(BEST)]):
        return None
    archive = Path(tempfile.mkdtemp(prefix=time.strftime("earlier_%Y%m%d_%H%M%S_"), dir=folder))
    archive.chmod(folder.stat().st_mode)
    for path in [*checkpoints, *(path for pattern in _COMPANIONS for path in folder.glob(pattern))]:
        path.rename(archive / path.name)
    return archive


class Rotation:
    """Keeps the last ``keep`` checkpoints, or all if that is -1. One goes only once a newer one is whole."""

    def __init__(self, folder: Path, keep: int, steps_per_epoch: int) -> None:
        self.folder, self.keep, self.steps_per_epoch = folder, keep, steps_per_epoch
        for abandoned in folder.glob(".*.partial"):
            if abandoned.is_file():
                abandoned.unlink()

    def retire_before(self, newest: Path) -> None:
        """Go by the steps in the names, since clocks and copying change file times."""
        earlier = [path for path in _resumable(self.folder) if self._order(path) < self._order(newest)]
        if self.keep > 0:
            for old in sorted(earlier, key=self._order, reverse=True)[self.keep - 1 :]:
                old.unlink()

    def _order(self, path: Path) -> tuple[int, bool]:
        unit, _, count = path.stem.partition("_")
        return int(count) * (self.steps_per_epoch if unit == "epoch" else 1), unit == "epoch"
