"""The loop that finds each field in ROS messages."""

import numpy as np

from uniframe_interface.arrays import Host
from uniframe_interface.compiled import released_kernel

# A step is its kind, two arguments and its column. A count of COUNTED is read from the message.
VALUES, TEXT, LOOP, REPEAT = range(4)  # (size, count), (), (count, step after the loop), (first step of the loop)
COUNTED = -1
MOST_DEPTH = 32


@released_kernel
def find_fields(
    data: Host, starts: Host, stops: Host, steps: Host, is_cdr: bool, is_big: bool, cursors: Host, found: Host
) -> Host:
    """Notes the offset and the count of each occurrence of a column in `found`, at that column's cursor.

    If `found` is empty, the cursors only count. Returns whether each message fits the steps.
    """
    fits = np.zeros(len(starts), np.bool_)
    rounds = np.zeros(MOST_DEPTH + 1, np.int64)
    for message in range(len(starts)):
        origin = position = starts[message]
        stop = stops[message]
        depth = at = 0
        while at < len(steps) and position <= stop:
            kind, first, second, column = steps[at, 0], steps[at, 1], steps[at, 2], steps[at, 3]
            at += 1
            if kind == REPEAT:
                rounds[depth] -= 1
                if rounds[depth]:
                    at = first
                else:
                    depth -= 1
                continue
            count = second if kind == VALUES else first if kind == LOOP else COUNTED
            if count == COUNTED:
                position += -(position - origin) % 4 if is_cdr else 0
                position += 4
                if position > stop:
                    break
                count = 0
                for byte in range(4):
                    count = count * 256 + np.int64(data[position - 4 + byte if is_big else position - 1 - byte])
            if kind == VALUES and count and is_cdr:
                position += -(position - origin) % first
            if len(found):
                found[cursors[column], 0] = position
                found[cursors[column], 1] = count - (kind == TEXT and is_cdr and count > 0)
            cursors[column] += 1
            if kind != LOOP:
                position += count * (first if kind == VALUES else 1)
            elif count > stop - position:  # Each round takes a byte at least.
                position = stop + 1
            elif count:
                depth += 1
                rounds[depth] = count
            else:
                at = second
        fits[message] = at == len(steps) and 0 <= stop - position <= (3 if is_cdr else 0)
    return fits
