"""Timing that is fair on a machine whose speed drifts."""

import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

SETTLE = 0.03  # seconds for the last runtime's threads to stop spinning


def interleaved(runs: Mapping[str, Callable[[], object]], rounds: int = 5, burst: float = 0.04) -> dict[str, float]:
    """Median milliseconds a call. Each contender gets a short burst in turn, whose first call is not counted."""
    samples: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            time.sleep(SETTLE)
            run()
            times: list[float] = []
            while sum(times) < burst:
                start = time.perf_counter()
                run()
                times.append(time.perf_counter() - start)
            samples[name].append(statistics.median(times))
    return {name: 1000 * statistics.median(times) for name, times in samples.items()}


def processor_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = [line for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    return lines[0].partition(":")[2].strip() if lines else platform.processor()


def print_row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )


def print_header(*names: str) -> None:
    print_row(*names)
    print("|---" * len(names) + "|")


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """So that neither side's imports, patches or memory count for the other."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def megabytes(field: str, process: int | str = "self") -> float:
    """A field of Linux's /proc/PID/status or smaps_rollup, such as VmHWM, the peak resident size."""
    text = Path(f"/proc/{process}/status").read_text() + Path(f"/proc/{process}/smaps_rollup").read_text()
    return next(int(line.split()[1]) for line in text.splitlines() if line.startswith(f"{field}:")) / 1024
