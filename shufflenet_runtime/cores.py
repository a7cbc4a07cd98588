"""How many threads or workers to use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def usable_cores() -> int:
    """This process's share of the cores that it may run on, within a container's quota."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(int(min([cores, *_quotas()])) // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 1)


def _quotas() -> Iterator[float]:
    """In cores, for this process's control group and each above it."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        root, files = (
            (CGROUPS / "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us")) if controllers else (CGROUPS, ("cpu.max",))
        )
        for group in (own := Path(path.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # no such group in this container, or no limit
                quota, period = map(int, " ".join((root / group / file).read_text() for file in files).split())
                if quota > 0:
                    yield quota / period
