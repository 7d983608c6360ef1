"""The spans of a long recording that are its episodes."""

from typing import Any, NamedTuple

from uniframe_interface.arrays import KeyPath
from uniframe_interface.backends import to_host

from ...common import Rows
from ..nodes import Node
from ._matching import NO_LIMIT, nanoseconds

_STARTS = ("start", "begin")
_STOPS = ("", "stop", "end")


class Span(NamedTuple):
    """From `start` up to, but without, `stop`. `metadata` is added to that of the recording."""

    start: int
    stop: int
    metadata: dict[str, Any]


WHOLE = Span(-NO_LIMIT, NO_LIMIT, {})


def spans_of_ranges(ranges: Any, first: int) -> list[Span]:
    pairs = nanoseconds(ranges, "each range")
    if pairs.ndim != 2 or pairs.shape[1] != 2 or not (pairs[:, 0] < pairs[:, 1]).all():
        raise ValueError(f"ranges are pairs of a start and a later stop, in seconds; got {ranges!r:.60}")
    return [Span(first + start, first + stop, {}) for start, stop in pairs.tolist()]


def _value_path(markers: Node) -> KeyPath | None:
    paths = [path for path in markers.space.leaves if path[0] not in ("time_ns", "header")]
    if len(paths) > 1 or any(markers.space.leaves[path].shape for path in paths):
        raise ValueError(f"a marker has one plain value, but these have {['/'.join(path) for path in paths]}")
    return paths[0] if paths else None


def spans_of_markers(markers: Node, rows: Rows, times: Rows) -> list[Span]:
    """A marker ends an episode, and begins one unless it is false, empty, "stop" or "end". A repeated True does not."""
    path = _value_path(markers)
    values = [None] * len(rows) if path is None else to_host(markers.read({path: rows})[path]).tolist()
    is_new = [at == 0 or value is not True or values[at - 1] is not True for at, value in enumerate(values)]
    marks = [(time, value) for time, value, new in zip(times.tolist(), values, is_new, strict=True) if new]
    spans = []
    for at, (time, value) in enumerate(marks):
        word = value.strip().lower() if isinstance(value, str) else None
        if value is False or word in _STOPS:
            continue
        metadata = {} if value is None or value is True else {"marker": value}
        metadata |= {"task": value} if word is not None and word not in _STARTS else {}
        spans.append(Span(time, marks[at + 1][0] if at + 1 < len(marks) else NO_LIMIT, metadata))
    return spans
