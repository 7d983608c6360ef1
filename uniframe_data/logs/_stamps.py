"""The stamps in messages' headers, and what is odd about a topic's times."""

from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

import numpy as np

from uniframe_interface.arrays import Host, KeyPath

from ..batches import SECOND
from ..common import Rows

_PLACES = (("header", "stamp"), ("timestamp",), ("stamp",))
_FIELDS = (("sec", "nanosec"), ("sec", "nsec"), ("seconds", "nanos"), ("secs", "nsecs"))
_MOST_SECONDS_APART = 1
_IN_WORDS = {
    "repeated": "repeat the log time of the one before",
    "zero": "have a stamp of zero",
    "repeated stamp": "repeat the stamp of the one before",
    "backward": "have a stamp earlier than the one before",
}


def stamp_paths(paths: Collection[KeyPath]) -> list[KeyPath]:
    """Those of the seconds and the nanoseconds, if the messages have a stamp."""
    pairs = ([(*place, name) for name in names] for place in _PLACES for names in _FIELDS)
    return next((pair for pair in pairs if all(path in paths for path in pair)), [])


def stamps_of(seconds: Host, nanoseconds: Host) -> Rows:
    return seconds.astype(np.int64) * SECOND + nanoseconds.astype(np.int64)


def oddities(times: Rows, stamps: Rows | None, before: list[int]) -> dict[str, Any]:
    """Of one block. `before` has the last time and stamp of the block before, and then those of this one."""
    order = times.argsort(kind="stable")
    found = {"repeated": int((np.diff(times[order], prepend=before[:1] or times.min() - 1) == 0).sum())}
    last = [int(times.max())]
    if stamps is not None:
        real = stamps[order][stamps[order] != 0]
        steps = np.diff(real, prepend=before[1:] or real[:1] - 1)
        found |= {"zero": len(stamps) - len(real), "repeated stamp": int((steps == 0).sum())}
        found["backward"] = int((steps < 0).sum())
        found["lag"] = int(np.median((times - stamps)[stamps != 0])) if len(real) else 0
        last += real[-1:].tolist()
    before[:] = last
    return found


def described(blocks: Iterable[dict[str, Any]]) -> list[str]:
    counts = Counter[str]()
    lag = 0.0
    for found in blocks:
        counts.update({kind: found.get(kind, 0) for kind in _IN_WORDS})
        lag = max(lag, found.get("lag", 0) / SECOND, key=abs)
    notes = [f"{counts[kind]} of its messages {words}" for kind, words in _IN_WORDS.items() if counts[kind]]
    if abs(lag) > _MOST_SECONDS_APART:
        notes.append(f"its header stamps are {abs(lag):,.1f} s {'behind' if lag > 0 else 'ahead of'} the log's clock")
    return notes
