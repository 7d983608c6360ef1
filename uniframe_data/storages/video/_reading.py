"""Decodes the wanted frames of one file from the fewest packets."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import av

from uniframe_interface.arrays import Host

from ...common import CorruptDataError, HardwareError, Rows
from ...files import Pool
from ._decoder import CURSORS, Cursor, Decoder, borrowed_decoder
from ._index import PacketIndex
from ._pixels import checksum, store

# A run is worth a cursor if starting again at its entry would decode this many packets in vain.
_CURSOR_DISTANCE = 16
# The last frame that was read from each of a few files, which shows whether they are being read in order.
_LAST_READ = Pool(64, inherit=False)


class _Mismatch(Exception):
    """The decoder did not give the frames that the index promised."""


@dataclass(slots=True)
class Run:
    """Frames, in ascending order, that one pass from `entry` to `last` decodes, and where each goes in the output."""

    index: PacketIndex
    entry: int
    last: int
    frames: list[int]
    positions: list[int]
    packets: list[int]  # The last one that each frame needs.
    continues: bool = False


def plan_runs(index: PacketIndex, frames: Rows, positions: Rows) -> list[Run]:
    """Groups distinct frames, given in ascending order, so that no packet is decoded twice."""
    runs: list[Run] = []
    records = index.frames[frames]
    columns = frames.tolist(), positions.tolist(), records["entry"].tolist(), records["packet"].tolist()
    for frame, position, entry, packet in zip(*columns, strict=True):
        if runs and entry <= runs[-1].last:
            run = runs[-1]
            run.entry = min(run.entry, entry)
            run.last = max(run.last, packet)
            run.frames.append(frame)
            run.positions.append(position)
            run.packets.append(packet)
        else:
            runs.append(Run(index, entry, packet, [frame], [position], [packet]))
    if runs[-1].last - runs[-1].entry >= _CURSOR_DISTANCE and not index.checksummed:
        _mark_if_in_order(runs, len(frames))
    return runs


def _mark_if_in_order(runs: list[Run], count: int) -> None:
    file = runs[0].index.file
    first = runs[0].frames[0]
    last = runs[-1].frames[-1]
    previous = _LAST_READ.take(file)
    _LAST_READ.put(file, last)
    if len(runs) == 1 and last - first + 1 == count and previous is not None:
        runs[0].continues = previous - Cursor.KEPT < first <= previous + 1


def decode_run(run: Run, out: Host, resize: bool) -> None:
    """Fills the run's rows of `out`. If the quick way fails, slower ones are tried; a wrong frame is never kept."""
    index = run.index
    try:
        if run.continues:
            _continue(run, out, resize)
        else:
            with borrowed_decoder(index) as decoder:
                _collect(run, decoder, _needed_packets(run), out, resize)
        return
    except (_Mismatch, av.FFmpegError) as error:
        failure = error
    entries = index.frames["entry"]
    earlier = int(entries[entries < run.entry].max(initial=0))
    for start in dict.fromkeys([earlier, 0] if index.checksummed else [earlier]):
        try:
            return _collect(run, Decoder(index.stream), range(start, run.last + 1), out, resize)
        except (_Mismatch, av.FFmpegError) as error:
            failure = error
    cause = f"cannot decode frames {run.frames[0]} to {run.frames[-1]}: {getattr(failure, 'strerror', failure)}"
    raise CorruptDataError(cause, index.file.path)


def decode_on_device(run: Run, out: Host, resize: bool, device: str) -> None:
    index = run.index
    if index.checksummed:
        raise HardwareError(f"{device} is not used for a stream whose frames are told by their pixels", index.file.path)
    try:
        with borrowed_decoder(index, device) as decoder:
            _collect(run, decoder, _needed_packets(run), out, resize)
    except (_Mismatch, av.FFmpegError, ValueError, HardwareError) as error:
        raise HardwareError(f"{device} cannot decode it: {error}", index.file.path) from error


def _needed_packets(run: Run) -> Sequence[int]:
    if run.last - run.entry < 2:
        return range(run.entry, run.last + 1)
    skippable = run.index.packets["skippable"][run.entry : run.last + 1].tolist()
    wanted = set(run.packets)
    return [number for number, may_skip in enumerate(skippable, run.entry) if not may_skip or number in wanted]


def _collect(run: Run, decoder: Decoder, packets: Sequence[int], out: Host, resize: bool) -> None:
    index = run.index
    marks = index.frames["checksum"][run.frames].tolist() if index.checksummed else run.packets
    done = 0
    entered = False
    for frame in decoder.decode(index, packets):
        if index.checksummed:
            mark = checksum(frame)
        else:
            # Frames shown before the entry lack their references; damage in any later one spreads.
            mark = frame.pts
            entered = entered or frame.pts == run.entry
            if entered and frame.is_corrupt:
                raise _Mismatch(f"packet {mark} is damaged")
        while mark == marks[done]:
            _store(index, frame, decoder, out[run.positions[done]], resize)
            done += 1
            if done == len(marks):
                return
    raise _Mismatch(f"the decoder did not give frame {run.frames[done]} in its turn")


def _continue(run: Run, out: Host, resize: bool) -> None:
    index = run.index
    first = run.frames[0]
    packet_of = index.frames["packet"]
    cursor = CURSORS.take(index.file)
    if cursor is None or not cursor.next_frame - len(cursor.recent) <= first <= cursor.next_frame:
        cursor = Cursor(index, run.entry)
    for number, position in zip(run.frames, run.positions, strict=True):
        while cursor.next_frame is None or cursor.next_frame <= number:
            frame = next(cursor.frames, None)
            if frame is None or frame.is_corrupt:
                raise _Mismatch
            if frame.pts == packet_of[number]:
                cursor.recent.append(frame)
                cursor.next_frame = number + 1
            elif cursor.next_frame is not None:
                raise _Mismatch
        _store(index, cursor.recent[number - cursor.next_frame], cursor.decoder, out[position], resize)
    CURSORS.put(index.file, cursor)


def _store(index: PacketIndex, frame: Any, decoder: Decoder, out: Host, resize: bool) -> None:
    picture = index.picture
    if not resize and (frame.height, frame.width) != (picture.height, picture.width):
        sizes = f"{picture.width}x{picture.height} to {frame.width}x{frame.height}"
        raise CorruptDataError(f"the frame size changes from {sizes}; ask for one size", index.file.path)
    store(frame, picture, decoder.converter, out)
