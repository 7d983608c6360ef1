"""Works out, for all the frames of a read at once, which packets each pass of a decoder takes."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from uniframe_interface.arrays import Host

from ...common import Rows, ranges
from ...files import Pool
from ._index import PacketIndex

Extent: TypeAlias = tuple[int, int, int]  # A packet's number, offset and size.

FRAMES_KEPT = 8  # By a cursor. A window that moves on by one frame asks for the last few again.
FILE_STEP = 1 << 40  # With this added for each file, frames and packets of all files can be sorted as one.
# A run is worth a cursor if starting again at its entry would decode this many packets in vain.
_CURSOR_DISTANCE = 16
_PACKETS_PER_TASK = 32
# The last frame that was read from each of a few files, which shows whether they are being read in order.
_LAST_READ = Pool(64, inherit=False)


@dataclass(slots=True)
class Run:
    """Frames, in ascending order, that one pass from `entry` to `last` decodes, and where each goes in the output."""

    index: PacketIndex
    entry: int
    last: int
    frames: list[int]
    positions: list[int]
    packets: list[int]  # The last one that each frame needs.
    extents: list[Extent]  # Of the packets that the pass cannot skip.
    continues: bool = False


def _gather(tables: Sequence[Host], files: Rows, numbers: Rows) -> Host:
    """Row `numbers[i]` of table `files[i]`, for `files` in ascending order."""
    bounds = files.searchsorted(np.arange(len(tables) + 1)).tolist()
    parts: Any = (table.take(numbers[a:b]) for table, a, b in zip(tables, bounds, bounds[1:], strict=False))
    return np.frombuffer(b"".join(parts), tables[0].dtype)  # numpy is slow to concatenate records.


def _cut(values: list[Any], firsts: Rows) -> list[list[Any]]:
    bounds = [*firsts.tolist(), len(values)]
    return [values[start:stop] for start, stop in itertools.pairwise(bounds)]


def _needed_extents(indexes: Sequence[PacketIndex], entries: Rows, lasts: Rows, wanted: Rows) -> list[list[Extent]]:
    """For each run, its packets but for those that give no wanted frame and that nothing depends on."""
    lengths = lasts - entries + 1
    keys = ranges(entries, lengths)
    files, numbers = np.divmod(keys, FILE_STEP)
    packets = _gather([index.packets for index in indexes], files, numbers)
    is_needed = ~packets["skippable"]
    if not is_needed.all():
        is_needed |= np.isin(keys, wanted)
    kept = np.flatnonzero(is_needed)
    columns = (column[kept].tolist() for column in (numbers, packets["offset"], packets["size"]))
    return _cut(list(zip(*columns, strict=True)), kept.searchsorted(lengths.cumsum() - lengths))


def plan_runs(indexes: Sequence[PacketIndex], keys: Rows, positions: Rows) -> list[Run]:
    """Groups frames so that no packet is decoded twice.

    A key is a frame's number plus FILE_STEP times the place of its file in `indexes`. They are distinct and ascending.
    """
    files, frames = np.divmod(keys, FILE_STEP)
    records = _gather([index.frames for index in indexes], files, frames)
    bases = files * FILE_STEP
    entries = records["entry"] + bases
    packets = records["packet"] + bases
    firsts = np.flatnonzero(entries > np.append(-1, np.maximum.accumulate(packets)[:-1]))
    run_entries = np.minimum.reduceat(entries, firsts)
    run_lasts = np.maximum.reduceat(packets, firsts)
    runs = list(
        map(
            Run,
            [indexes[file] for file in files[firsts].tolist()],
            (run_entries % FILE_STEP).tolist(),
            (run_lasts % FILE_STEP).tolist(),
            _cut(frames.tolist(), firsts),
            _cut(positions.tolist(), firsts),
            _cut(records["packet"].tolist(), firsts),
            _needed_extents(indexes, run_entries, run_lasts, packets),
        )
    )
    is_new_file = np.diff(files[firsts], prepend=-1, append=-1) != 0
    for number in np.flatnonzero(is_new_file[1:] & (run_lasts - run_entries >= _CURSOR_DISTANCE)).tolist():
        _mark_if_in_order(runs[number], is_alone=is_new_file[number])
    return runs


def _mark_if_in_order(run: Run, is_alone: bool) -> None:
    """`run` is the last one in its file."""
    first = run.frames[0]
    last = run.frames[-1]
    previous = _LAST_READ.take(run.index.file)
    _LAST_READ.put(run.index.file, last)
    if is_alone and last - first + 1 == len(run.frames) and previous is not None and not run.index.checksummed:
        run.continues = previous - FRAMES_KEPT < first <= previous + 1


def share_out(runs: list[Run], threads: int) -> list[list[Run]]:
    """Tasks for threads, the longest first so that they finish together. Short runs of like streams share a task."""
    most = min(_PACKETS_PER_TASK, sum([len(run.extents) for run in runs]) // (2 * threads))
    tasks: list[list[Run]] = []
    room = 0
    for run in sorted(runs, key=lambda run: -len(run.extents)):
        is_plain = not (run.continues or run.index.checksummed)
        if not is_plain or len(run.extents) > room or run.index.stream != tasks[-1][0].index.stream:
            tasks.append([])
            room = most if is_plain else 0
        tasks[-1].append(run)
        room -= len(run.extents)
    return tasks


def byte_ranges(runs: Sequence[Run]) -> tuple[Rows, Rows]:
    """The starts and the stops of the bytes that these runs of one file read."""
    index = runs[0].index
    numbers = [number for run in runs for number, _, _ in run.extents]
    if index.unchecked is not None and index.unchecked.may_hide_reordering:
        numbers += [run.last + 1 for run in runs if run.last + 1 < len(index.packets)]
    packets = index.packets[numbers]
    return packets["offset"], packets["offset"] + packets["size"]
