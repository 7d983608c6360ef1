"""How many cores this process may use, in a container and beside the other ranks of its node."""

import functools
import math
import os
from contextlib import suppress
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def _quota_in(group: Path) -> float:
    with suppress(OSError, ValueError):
        quota, period = (group / "cpu.max").read_text().split()
        return int(quota) / int(period)
    with suppress(OSError, ValueError):  # Version 1 of cgroups.
        quota, period = ((group / f"cpu.cfs_{name}_us").read_text() for name in ("quota", "period"))
        return int(quota) / int(period) if int(quota) > 0 else math.inf
    return math.inf


@functools.cache
def _quota() -> float:
    """The cores' worth of time that Docker, Kubernetes or systemd allows."""
    groups = [_CGROUPS, _CGROUPS / "cpu"]
    with suppress(OSError):
        for line in _MEMBERSHIP.read_text().splitlines():
            if line.startswith("0::/"):
                own = Path(line.removeprefix("0::/"))
                groups += [_CGROUPS / group for group in (own, *own.parents)]
    return min(map(_quota_in, groups))


def _is_bound_to_cores_of_its_own() -> bool:
    with suppress(AttributeError, OSError):
        return os.sched_getaffinity(0) < os.sched_getaffinity(os.getppid())
    return False


def cores_of_rank() -> int:
    """The ranks that a launcher such as torchrun starts on one node share its cores, unless it binds each to some."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    setting = os.environ.get("LOCAL_WORLD_SIZE", "")
    ranks = max(1, int(setting)) if setting.isdecimal() else 1
    if ranks > 1 and not _is_bound_to_cores_of_its_own():
        cores //= ranks
    return max(1, math.ceil(min(cores, _quota() / ranks)))
