"""Telling what our commands wrote from the data that it may lie among. A name alone never decides."""

import re
from collections.abc import Collection
from pathlib import Path

SHEET_MARK = "shufflenet inspect-data"  # the comment in the JPEG of its samples
_OF_TRAINING = re.compile(r"(curves|predictions)\.png|demo_data|\d{8}_\d{6}|earlier_\d{8}_\d{6}_\w+")
_OF_PREDICTING = re.compile(r"predictions\.json|pictures|masks|videos|labelled(_\d+)?")
_PREDICTIONS_START = re.compile(r'\{"job": "[0-9a-f]{32}", ')


def own_results(folder: str, names: Collection[str]) -> set[str]:
    """Those of a folder's files and folders that a command of ours left there."""
    own: set[str] = set()
    if "trained_config.py" in names:
        own.update(filter(_OF_TRAINING.fullmatch, names))
    if "predictions.json" in names and _PREDICTIONS_START.match(_start_of(folder, "predictions.json")):
        # `predict` takes only an empty folder. Among other things, the file is a copy, and `masks` is the user's.
        own.update(names if all(map(_OF_PREDICTING.fullmatch, names)) else ["predictions.json"])
    if "samples.jpg" in names and (SHEET_MARK in _start_of(folder, "samples.jpg") or "/work_dirs/" in folder):
        own.add("samples.jpg")
    return own


def _start_of(folder: str, name: str) -> str:
    file = Path(folder, name)
    if not file.is_file():
        return ""
    with file.open(encoding="latin-1") as opened:
        return opened.read(100)
