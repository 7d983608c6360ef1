"""Undoes what opening SVT-AV1 does to the scheduling of threads."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_THREADS = "/proc/self/task"
_HIGHEST = 99


@contextmanager
def scheduling_kept() -> Iterator[None]:
    """As root, SVT-AV1 gives its caller and its own threads the highest real-time priority, for good.

    They, and every thread or process that they start, would then keep all other work off their cores.
    """
    if sys.platform != "linux" or not os.path.isdir(_THREADS):
        yield
        return
    policy = os.sched_getscheduler(0)
    priority = os.sched_getparam(0)
    known = set(os.listdir(_THREADS))
    try:
        yield
    finally:
        for thread in (*map(int, set(os.listdir(_THREADS)) - known), 0):
            with suppress(ProcessLookupError):
                if os.sched_getparam(thread).sched_priority == _HIGHEST != priority.sched_priority:
                    os.sched_setscheduler(thread, policy, priority)
