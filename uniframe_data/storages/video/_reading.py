"""Decodes runs of frames. If the quick way fails, slower ones are tried; a wrong frame is never kept.

A decoder pushes the interpreter out of the processor's caches, and Python that runs between two packets takes several
times as long, with the GIL held. So reading, decoding and converting each take their turn for several frames.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import av

from ...common import CorruptDataError, HardwareError
from ._decoder import CURSORS, Cursor, Decoder, idle_decoders
from ._feeding import check_what_follows, extents_of, packets_at
from ._index import PacketIndex, Unproven
from ._pixels import checksum
from ._runs import Run

_PIXELS_PER_TURN = 1 << 20

# Takes a decoded frame, its index and the converter of its decoder, and puts it at a position of the output.
Put: TypeAlias = Callable[[Any, PacketIndex, Any, int], None]


class _Mismatch(Exception):
    """The decoder did not give the frames that the index promised."""


def decode_together(runs: list[Run], put: Put) -> bool:
    """Decodes short runs of one kind of stream with one decoder. If it returns False, try each with `decode_run`."""
    index = runs[0].index
    idle = idle_decoders(index, None, False)
    decoder = _one_of(idle) or Decoder(index.stream)
    try:
        fed = [list(_packets_of(run)) for run in runs]
        _put_in_turns(itertools.chain(*map(_wanted_frames, runs, itertools.repeat(decoder), fed)), decoder, put)
    except (_Mismatch, Unproven, av.FFmpegError):
        return False
    idle.append(decoder)
    return True


def decode_run(run: Run, put: Put) -> None:
    """Gives each frame of the run to `put`."""
    index = run.index
    try:
        return _continue(run, put) if run.continues else _with_idle_decoder(run, put)
    except (_Mismatch, av.FFmpegError) as error:
        failure = error
    if index.unchecked is not None:
        raise Unproven
    entries = index.frames["entry"]
    earlier = int(entries[entries < run.entry].max(initial=0))
    for start in dict.fromkeys([earlier, 0] if index.checksummed else [earlier]):
        try:
            decoder = Decoder(index.stream)
            packets = packets_at(index, extents_of(index, start, run.last + 1))
            return _put_in_turns(_wanted_frames(run, decoder, packets), decoder, put)
        except (_Mismatch, av.FFmpegError) as error:
            failure = error
    cause = f"cannot decode frames {run.frames[0]} to {run.frames[-1]}: {getattr(failure, 'strerror', failure)}"
    raise CorruptDataError(cause, index.file.path)


def decode_on_device(run: Run, put: Put, device: str, stays_there: bool) -> None:
    """Likewise in hardware. The frames are copied to the host before `put` gets them, unless `stays_there`."""
    index = run.index
    if index.checksummed:
        raise HardwareError(f"{device} is not used for a stream whose frames are told by their pixels", index.file.path)
    try:
        _with_idle_decoder(run, put, device, stays_there)
    except (_Mismatch, av.FFmpegError, ValueError, NotImplementedError, HardwareError) as error:
        raise HardwareError(f"{device} cannot decode it: {error}", index.file.path) from error


def _one_of(idle: list[Decoder]) -> Decoder | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def _with_idle_decoder(run: Run, put: Put, device: str | None = None, stays_there: bool = False) -> None:
    """A decoder that fails is not put back."""
    idle = idle_decoders(run.index, device, stays_there)
    decoder = _one_of(idle) or Decoder(run.index.stream, device, stays_there)
    _put_in_turns(_wanted_frames(run, decoder, _packets_of(run)), decoder, put)
    idle.append(decoder)


def _packets_of(run: Run) -> Iterator[Any]:
    check_what_follows(run.index, run.last)
    return packets_at(run.index, run.extents, run.packets)


def _put_in_turns(frames: Iterator[tuple[Any, PacketIndex, int]], decoder: Decoder, put: Put) -> None:
    count = 1 if decoder.is_on_device else max(1, min(16, _PIXELS_PER_TURN // decoder.pixels))
    while some := list(itertools.islice(frames, count)):
        for frame, index, position in some:
            put(frame, index, decoder.converter, position)


def _wanted_frames(run: Run, decoder: Decoder, packets: Iterable[Any]) -> Iterator[tuple[Any, PacketIndex, int]]:
    """Each frame of the run, with its index and its position."""
    index = run.index
    marks = index.frames["checksum"][run.frames].tolist() if index.checksummed else run.packets
    done = 0
    entered = False
    for frame in decoder.decode(packets):
        if index.checksummed:
            mark = checksum(frame)
        else:
            # Frames shown before the entry lack their references; damage in any later one spreads.
            mark = frame.pts
            entered = entered or mark == run.entry
            if entered and frame.is_corrupt:
                raise _Mismatch(f"packet {mark} is damaged")
        while mark == marks[done]:
            yield frame, index, run.positions[done]
            done += 1
            if done == len(marks):
                return
    raise _Mismatch(f"the decoder did not give frame {run.frames[done]} in its turn")


def _continue(run: Run, put: Put) -> None:
    index = run.index
    check_what_follows(index, run.last)
    cursor = CURSORS.take(index.file)
    if cursor is None or not cursor.can_reach(index, run.frames[0]):
        cursor = Cursor(index, run.entry)
    for number, packet, position in zip(run.frames, run.packets, run.positions, strict=True):
        while cursor.next_frame is None or cursor.next_frame <= number:
            frame = next(cursor.frames, None)
            if frame is None or frame.is_corrupt:
                raise _Mismatch
            if frame.pts == packet:
                cursor.recent.append(frame)
                cursor.next_frame = number + 1
            elif cursor.next_frame is not None:
                raise _Mismatch
        put(cursor.recent[number - cursor.next_frame], index, cursor.decoder.converter, position)
    CURSORS.put(index.file, cursor)
