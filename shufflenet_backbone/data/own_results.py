"""What our commands write may lie among the data, and must not be read as data. A name alone never decides that."""

import re
from collections.abc import Collection
from pathlib import Path

SHEET_MARK = "shufflenet inspect-data"  # the comment in the JPEG of its samples
_TRAINING_RESULT = re.compile(r"(curves|predictions)\.png|demo_data|\d{8}_\d{6}|earlier_\d{8}_\d{6}_\w+")
_PREDICTING_RESULT = re.compile(r"predictions\.json|pictures|masks|videos|labelled(_\d+)?")
_PREDICTIONS_START = re.compile(r'\{"job": "[0-9a-f]{32}", ')


def own_results(folder: str, names: Collection[str]) -> set[str]:
    """Return the names of the files and folders that a command of ours left in a folder.

    Args:
        folder: The folder's path, with forward slashes.
        names: All the names in it.
    """
    ours: set[str] = set()
    if "trained_config.py" in names:
        ours.update(name for name in names if _TRAINING_RESULT.fullmatch(name))
    if "predictions.json" in names and _PREDICTIONS_START.match(_start_of(folder, "predictions.json")):
        ours.add("predictions.json")
        # `predict` takes only an empty folder. Among other things, the file is a copy, and `masks` is the user's.
        if all(_PREDICTING_RESULT.fullmatch(name) for name in names):
            ours.update(names)
    if "samples.jpg" in names and (SHEET_MARK in _start_of(folder, "samples.jpg") or "/work_dirs/" in folder):
        ours.add("samples.jpg")
    return ours


def _start_of(folder: str, name: str) -> str:
    file = Path(folder, name)
    if not file.is_file():
        return ""
    with file.open(encoding="latin-1") as opened:
        return opened.read(100)
