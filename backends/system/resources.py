"""What this process may use of the machine. A container's limits count."""

import math
import os
from pathlib import Path

import psutil

CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = CGROUP) -> int:
    """Physical cores: a second thread on one core only competes for its vector units."""
    cores = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if hasattr(os, "sched_getaffinity"):
        cores.append(len(os.sched_getaffinity(0)))
    limit = _numbers(cgroup / "cpu.max")
    if not limit:  # cgroup v1 has a file for each number
        limit = _numbers(cgroup / "cpu/cpu.cfs_quota_us") + _numbers(
            cgroup / "cpu/cpu.cfs_period_us"
        )
    if len(limit) == 2:
        quota, period = limit
        cores.append(math.ceil(quota / period))
    return min(cores)


def available_memory(cgroup: Path = CGROUP) -> int:
    limits = _numbers(cgroup / "memory.max") + _numbers(cgroup / "memory/memory.limit_in_bytes")
    used = psutil.Process().memory_info().rss
    left_in_container = [limit - used for limit in limits]
    return int(min([psutil.virtual_memory().available, *left_in_container]))


def _numbers(path: Path) -> list[int]:
    """Nothing if the file is absent, or says "max" or -1 for no limit."""
    try:
        words = path.read_text().split()
    except OSError:
        return []
    if not all(word.isdigit() for word in words):
        return []
    return [int(word) for word in words]
