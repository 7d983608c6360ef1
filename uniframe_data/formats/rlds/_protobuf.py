"""As much of the protobuf encoding as an Example needs. Faults are ValueErrors."""

from collections.abc import Callable, Iterator

import numpy as np

from uniframe_interface.arrays import Host

Read = Callable[[int, int], bytes]  # Takes a start and a count.
# The kinds of list, by their field numbers in a Feature.
BYTES = 1
FLOATS = 2
INTEGERS = 3


def fields(read: Read, start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """The number, the start and the stop of each field of a message. All of an Example's fields have a length."""
    while start < stop:
        head = read(start, 11)
        size = 0
        if len(head) < 2 or head[0] & 0x87 != 2:
            raise ValueError(f"byte {start} begins no field with a length")
        for used, byte in enumerate(head[1:]):
            size |= (byte & 0x7F) << 7 * used
            if byte < 0x80:
                break
        start += used + 2
        if start + size > stop:
            raise ValueError(f"the field at byte {start} ends after its message does")
        yield head[0] >> 3, start, start + size
        start += size


def features(read: Read, start: int, stop: int) -> Iterator[tuple[str, int, int, int]]:
    """The name of each feature, its kind of list, and the start and the stop of that list."""
    for _, *outer in fields(read, start, stop):
        for _, *entry in fields(read, *outer):
            parts = {number: (first, last) for number, first, last in fields(read, *entry)}
            if 1 not in parts or parts[1][1] - parts[1][0] > 4096:
                raise ValueError("a feature has no name")
            name = read(parts[1][0], parts[1][1] - parts[1][0]).decode()
            yield name, *next(fields(read, *parts.get(2, (0, 0))), (0, 0, 0))


def integers(data: bytes) -> Host:
    """Packed varints, with negative numbers in two's complement."""
    raw = np.frombuffer(data, np.uint8)
    ends = np.flatnonzero(raw < 0x80)
    if len(ends) == len(raw):
        return raw.astype(np.int64)
    starts = np.append(0, ends[:-1] + 1)
    if raw[-1] >= 0x80 or (ends - starts).max() > 9:
        raise ValueError("an integer does not end")
    shifts = (np.arange(len(raw)) - starts.repeat(ends - starts + 1)).astype(np.uint64) * np.uint64(7)
    return np.bitwise_or.reduceat((raw & 0x7F).astype(np.uint64) << shifts, starts).view(np.int64)
