"""Counts the cores that this process may use, to choose a number of threads or workers."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")  # lists the control groups that this process is in


def usable_cores() -> int:
    """Return this process's share of the cores that it may run on, within a container's quota."""
    cores = int(min([_allowed_cores(), *_quotas()]))
    processes = int(os.environ.get("LOCAL_WORLD_SIZE", 1))  # distributed training starts several on one machine
    return max(cores // processes, 1)


def _allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _quotas() -> Iterator[float]:
    """Yield the quota, in cores, of this process's control group and of each group above it."""
    if not OWN_CGROUPS.exists():
        return
    for line in OWN_CGROUPS.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # cgroups version 2
            root = CGROUPS
            file_names = ["cpu.max"]
        elif "cpu" in controllers.split(","):  # version 1
            root = CGROUPS / "cpu"
            file_names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        innermost = Path(path.lstrip("/"))
        for group in (innermost, *innermost.parents):
            with suppress(OSError, ValueError):  # this container has no such group, or the group has no limit
                text = " ".join((root / group / name).read_text() for name in file_names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield quota / period
