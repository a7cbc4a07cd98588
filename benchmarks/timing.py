"""Timing that is fair on a machine whose speed drifts."""

import platform
import statistics
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

SETTLING_SECONDS = 0.03  # for the previous contender's threads to stop spinning
Name = TypeVar("Name")


def interleaved(
    contenders: Mapping[Name, Callable[[], object]], rounds: int = 5, burst: float = 0.04
) -> dict[Name, float]:
    """Return each contender's median milliseconds a call. They take turns, so that any drift affects them alike.

    Args:
        contenders: The calls to time, by name.
        rounds: How many turns each contender gets.
        burst: The least number of seconds that are timed in a turn.
    """
    seconds_by_turn: dict[Name, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            time.sleep(SETTLING_SECONDS)
            seconds_by_turn[name].append(_median_of_burst(call, burst))
    return {name: 1000 * statistics.median(seconds) for name, seconds in seconds_by_turn.items()}


def _median_of_burst(call: Callable[[], object], burst: float) -> float:
    """Return the median seconds of as many calls as fill a burst."""
    call()  # this one warms the caches, and is not counted
    seconds: list[float] = []
    while sum(seconds) < burst:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def processor_name() -> str:
    """Return the name of this machine's processor, to print beside its timings."""
    cpu_info = Path("/proc/cpuinfo")
    if cpu_info.exists():
        for line in cpu_info.read_text().splitlines():
            if "model name" in line:
                return line.partition(":")[2].strip()
    return platform.processor()
