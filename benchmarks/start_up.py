"""From the start of a process to the result for one JPEG, through each interface.

This file imports no PyTorch, since a child's peak memory starts from its parent's.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from .timing import print_header, print_row

ROUNDS = 5
COMMAND = (sys.executable, "-m", "shufflenet_backbone")
SCRIPT = "import sys; from {package} import {name}; {name}(sys.argv[1])(sys.argv[2])"


def seconds_and_megabytes(command: Sequence[object]) -> tuple[float, float]:
    start = time.perf_counter()
    child = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"failed: {command}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("image", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        native, onnx = Path(folder, "native"), Path(folder, "onnx")
        for export in (native, onnx):
            seconds_and_megabytes([*COMMAND, "export", options.checkpoint, "--format", export.name, "--out", export])

        def script(package: str, name: str, model: Path) -> Callable[[], Sequence[object]]:
            return lambda: [sys.executable, "-c", SCRIPT.format(package=package, name=name), model, options.image]

        def predict(model: Path) -> Callable[[], Sequence[object]]:
            return lambda: [*COMMAND, "predict", model, options.image, "--out", tempfile.mkdtemp(dir=folder)]

        commands = {
            "`Model`, native export": script("shufflenet_runtime", "Model", native),
            "`Model`, ONNX export": script("shufflenet_runtime", "Model", onnx),
            "`predict`, native export": predict(native),
            "`predict`, checkpoint": predict(options.checkpoint),
            "`Predictor`": script("shufflenet_backbone", "Predictor", options.checkpoint),
        }
        rounds = [[seconds_and_megabytes(command()) for command in commands.values()] for _ in range(ROUNDS)]
    print_header("To the first result", "Seconds", "Peak MB")
    for name, runs in zip(commands, zip(*rounds, strict=True), strict=True):
        seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
        print_row(name, seconds, round(megabytes))


if __name__ == "__main__":
    main()
