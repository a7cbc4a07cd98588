"""The checkpoints in a work folder."""

import re
import tempfile
import time
from pathlib import Path

from mmengine.logging import print_log

from ..errors import InputError
from ..weights.files import Checkpoint, read_checkpoint, write_checkpoint

BEST = "best.pth"
_COMPANIONS = ("curves.png", "predictions.png", "trained_config.py", "*.int8")
_RESUMABLE = re.compile(r"(epoch|iter)_\d+\.pth")


def _resumable(folder: Path) -> list[Path]:
    return [path for path in folder.glob("*.pth") if _RESUMABLE.fullmatch(path.name)]


def _step(path: Path) -> int:
    try:
        return int(read_checkpoint(path)["meta"].get("iter", -1))
    except InputError as error:
        print_log(f"Passing over {error}", "current")
        return -1


def newest(folder: Path) -> Path | None:
    """The whole checkpoint that is furthest on. Copying changes file times, so this reads them all."""
    steps = {path: _step(path) for path in _resumable(folder)}
    if steps and max(steps.values()) < 0:
        raise InputError(f"{folder}: none of its checkpoints can be resumed")
    return max(steps, key=lambda path: steps[path], default=None)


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

    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep
        for abandoned in folder.glob(".*.pth.*.partial"):
            abandoned.unlink()

    def save(self, name: str, checkpoint: Checkpoint) -> Path:
        path = self.folder / name
        write_checkpoint(path, checkpoint)
        if self.keep > 0:
            others = sorted(set(_resumable(self.folder)) - {path}, key=lambda other: -other.stat().st_mtime_ns)
            for old in others[self.keep - 1 :]:
                old.unlink()
        return path
