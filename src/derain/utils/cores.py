"""How many cores this process may use."""

import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def count_usable_cores() -> int:
    """Return the size of the CPU affinity mask, capped by the cgroup's CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):  # cgroups 2, then 1
        with suppress(OSError, ValueError):
            quota, period = (int(word) for name in files for word in (_CGROUP / name).read_text().split())
            if quota > 0:
                return min(allowed, math.ceil(quota / period))
    return allowed
