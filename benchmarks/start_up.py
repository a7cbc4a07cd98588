"""Time each interface from the start of a process to the result for one JPEG.

This file imports no PyTorch, since a child's peak memory starts from its parent's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from .tables import print_header, print_row

ROUNDS = 5
SHUFFLENET = (sys.executable, "-m", "shufflenet_backbone")
MODEL_SCRIPT = "import sys; from shufflenet_runtime import Model; Model(sys.argv[1])(sys.argv[2])"
PREDICTOR_SCRIPT = "import sys; from shufflenet_backbone import Predictor; Predictor(sys.argv[1])(sys.argv[2])"


class Cost(NamedTuple):
    """The wall time and the peak memory of one process."""

    seconds: float
    megabytes: float


def _run(command: Sequence[object]) -> Cost:
    """Run a command, which must succeed, and return what it cost."""
    start = time.perf_counter()
    child = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def _commands(checkpoint: Path, image: Path, folder: Path) -> dict[str, list[object]]:
    """Return the commands of one round, by their names in the table. Each that writes gets an empty folder."""
    native_export = folder / "native"
    onnx_export = folder / "onnx"

    def predict(model: Path) -> list[object]:
        return [*SHUFFLENET, "predict", model, image, "--out", tempfile.mkdtemp(dir=folder)]

    return {
        "`Model`, native export": [sys.executable, "-c", MODEL_SCRIPT, native_export, image],
        "`Model`, ONNX export": [sys.executable, "-c", MODEL_SCRIPT, onnx_export, image],
        "`predict`, native export": predict(native_export),
        "`predict`, checkpoint": predict(checkpoint),
        "`Predictor`": [sys.executable, "-c", PREDICTOR_SCRIPT, checkpoint, image],
    }


def main() -> None:
    """Print a table of each interface's median time and memory."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args()

    costs_by_name = defaultdict(list)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for export_format in ("native", "onnx"):
            _run(
                [*SHUFFLENET, "export", options.checkpoint, "--format", export_format, "--out", folder / export_format]
            )
        for _ in range(ROUNDS):
            for name, command in _commands(options.checkpoint, options.image, folder).items():
                costs_by_name[name].append(_run(command))

    print_header("To the first result", "Seconds", "Peak MB")
    for name, costs in costs_by_name.items():
        seconds = statistics.median(cost.seconds for cost in costs)
        megabytes = statistics.median(cost.megabytes for cost in costs)
        print_row(name, seconds, round(megabytes))


if __name__ == "__main__":
    main()
