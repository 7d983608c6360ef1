"""The loops of the ring. `StepIndex` and `Layout` describe the arrays."""

import numpy as np

from uniframe_interface.arrays import Host
from uniframe_interface.compiled import bytes_differ, copy_bytes, fence, kernel, prefetch

from ._tables import AGE, END, FIRST, FREE, HIGH, NEXT_AGE, OLDEST, PLACE, STOP, STREAM, WRITING

_PREFETCHED_BYTES = 256
_ROWS_AHEAD = 12
# Rows of these sizes are prefetched whole. They are too short for the processor to run ahead by itself.
_WIDE_ROW_BYTES = (1024, 4096)
_WIDE_ROWS_AHEAD = 2


@kernel
def _release(frames: Host, row: int, head: Host, uses: Host, free: Host) -> None:
    for n in range(frames.shape[1]):
        frame = frames[row, n]
        if frame >= 0:
            uses[frame] -= 1
            if uses[frame] == 0:
                free[head[FREE]] = frame
                head[FREE] += 1


@kernel
def _new_frame(head: Host, free: Host) -> int:
    if head[FREE]:
        head[FREE] -= 1
        return free[head[FREE]]
    head[HIGH] += 1
    return head[HIGH] - 1


@kernel
def _copy_field(target: Host, at: int, source: Host, start: int, size: int) -> None:
    if size == 1:  # A size that is known here is a single move.
        copy_bytes(target, at, source, start, 1)
    elif size == 4:
        copy_bytes(target, at, source, start, 4)
    else:
        copy_bytes(target, at, source, start, size)


@kernel
def commit(
    payload: Host,
    block_rows: int,
    spacing: int,
    has_next: bool,
    start: int,
    stop: int,
    stream_of: Host,
    cuts: Host,
    placed: Host,
    fields: Host,
    pairs: Host,
    flags: Host,
    records: Host,
    frames: Host,
    head: Host,
    streams: Host,
    steps: Host,
    order: Host,
    last: Host,
    refs: Host,
    tails: Host,
    uses: Host,
    free: Host,
) -> int:
    """Adds the rows of `payload` from `start` on. Returns where it stopped: at `stop`, unless a table must grow.

    `payload` is blocks of `block_rows` rows, each a key at a time, which lies at its offset times `spacing`. Row r goes
    to `stream_of[r % len(stream_of)]`, or nowhere if that is negative, and begins an episode if `cuts[r]`. `placed[r]`
    gets its slot, and the new frames of its obs and next_obs. `cuts` and `placed` may be empty.

    Without `pairs`, nothing tells whether an obs is the last next_obs, so it has its own frame until `confirm`.

    A step is evicted before its slot is written, and counts only afterwards, so a process may die at any point.
    """
    capacity = len(steps)
    width = len(payload) // stop
    depth = refs.shape[1]
    is_blind = has_next and not len(pairs)
    # These count along with the rows, since a division costs as much as a copy.
    turn = start % len(stream_of) - 1
    at = start % block_rows - 1
    slot = head[STOP] % capacity - 1
    for row in range(start, stop):
        turn = 0 if turn + 1 == len(stream_of) else turn + 1
        at = 0 if at + 1 == block_rows else at + 1
        stream = stream_of[turn]
        if stream < 0:
            continue
        place = streams[stream, END]
        if len(streams) > 1 and place - streams[stream, OLDEST] == order.shape[1] < capacity:
            return row
        if depth and len(frames) - head[HIGH] + head[FREE] < 2:
            return row
        head[WRITING] = stream + 1
        fence()
        slot = 0 if slot + 1 == capacity else slot + 1
        block = (row - at) * width
        if head[STOP] - head[FIRST] == capacity:
            head[FIRST] += 1
            fence()
            streams[steps[slot, STREAM], OLDEST] += 1
            if depth:
                _release(refs, slot, head, uses, free)

        age = 0 if len(cuts) and cuts[row] else streams[stream, NEXT_AGE]
        is_new = age == 0 or not has_next or is_blind  # Whether its obs may not be the last step's next_obs.
        for n in range(len(pairs) if has_next else 0):
            size = pairs[n, 0]
            kept = stream * last.shape[1] + pairs[n, 3]
            if age and bytes_differ(payload, block + pairs[n, 1] * spacing + at * size, last, kept, size):
                is_new = True
                age = 0 if pairs[n, 5] else age
            copy_bytes(last, kept, payload, block + pairs[n, 2] * spacing + at * size, size)
        for n in range(len(fields)):
            size = fields[n, 0]
            source = block + fields[n, 1] * spacing + at * size
            _copy_field(records, slot * records.shape[1] + fields[n, 2], payload, source, size)

        obs_frame = next_frame = -1
        if depth:
            if is_new:
                obs_frame = _new_frame(head, free)
            if has_next:
                next_frame = _new_frame(head, free)
            for n in range(2 * len(pairs)):
                frame = next_frame if n & 1 else obs_frame
                size = pairs[n >> 1, 0]
                if frame >= 0 and pairs[n >> 1, 4] >= 0:
                    source = block + pairs[n >> 1, 1 + (n & 1)] * spacing + at * size
                    copy_bytes(frames, frame * frames.shape[1] + pairs[n >> 1, 4], payload, source, size)
            goes_on = age > 0 and (is_blind or not (is_new and has_next))
            for n in range(depth - 1):
                refs[slot, n] = tails[stream, n + 1] if goes_on else obs_frame
            if is_blind:
                refs[slot, depth - 2] = obs_frame
            refs[slot, depth - 1] = next_frame if has_next else obs_frame
            for n in range(depth):
                uses[refs[slot, n]] += 2  # One for the step, and one for the stream's next step.
            _release(tails, stream, head, uses, free)
            for n in range(depth):
                tails[stream, n] = refs[slot, n]
        if len(placed):
            placed[row, 0] = slot
            placed[row, 1] = obs_frame
            placed[row, 2] = next_frame

        ends = False
        for n in range(len(flags)):
            ends |= (records[slot, flags[n, 0]] & flags[n, 1]) != 0
        steps[slot, STREAM] = stream
        steps[slot, PLACE] = place
        steps[slot, AGE] = age
        if len(streams) > 1:
            order[stream, place % order.shape[1]] = slot
        streams[stream, END] = place + 1
        streams[stream, NEXT_AGE] = 0 if ends else age + 1
        fence()
        head[STOP] += 1
        fence()
        head[WRITING] = 0
    return stop


@kernel
def gather(table: Host, ids: Host, first: int, fields: Host, out: Host) -> None:
    """Copies `fields` (size, offset in a row, offset in `out`) of the rows `ids % len(table)`, each to a column.

    The ids are from `first` on, and less than `first + len(table)`.
    """
    capacity, width = table.shape
    base = first - first % capacity
    low = fields[0, 1]
    high = fields[-1, 1] + fields[-1, 0]
    ahead = _WIDE_ROWS_AHEAD
    if not _WIDE_ROW_BYTES[0] <= fields[:, 0].sum() <= high - low <= _WIDE_ROW_BYTES[1]:
        high = min(high, low + _PREFETCHED_BYTES)
        ahead = _ROWS_AHEAD
    starts = np.empty(len(ids), np.int64)
    for n in range(len(ids)):
        slot = ids[n] - base
        starts[n] = (slot - capacity if slot >= capacity else slot) * width
    for n in range(-ahead, len(ids)):
        if n + ahead < len(ids):
            for offset in range(low, high + 63, 64):
                prefetch(table, starts[n + ahead] + min(offset, high - 1))
        for field in range(len(fields) if n >= 0 else 0):
            size = fields[field, 0]
            _copy_field(out, fields[field, 2] + n * size, table, starts[n] + fields[field, 1], size)


@kernel
def scatter(table: Host, slots: Host, offset: int, values: Host) -> None:
    """Writes each row of the bytes `values` at this offset of its slot, in order. A negative slot is skipped."""
    size = values.shape[1]
    for n in range(len(slots)):
        if slots[n] >= 0:
            copy_bytes(table, slots[n] * table.shape[1] + offset, values, n * size, size)


@kernel
def _slot_at(stream: int, place: int, capacity: int, order: Host) -> int:
    return place % capacity if len(order) == 1 else order[stream, place % order.shape[1]]


@kernel
def _refer(frames: Host, row: int, column: int, frame: int, head: Host, uses: Host, free: Host) -> None:
    """Makes an entry of `refs` or `tails` name another frame."""
    old = frames[row, column]
    frames[row, column] = frame
    uses[frame] += 1
    uses[old] -= 1
    if uses[old] == 0:
        free[head[FREE]] = old
        head[FREE] += 1


@kernel
def confirm(
    first: int,
    ages: Host,
    next_ages: Host,
    stack: int,
    head: Host,
    streams: Host,
    steps: Host,
    order: Host,
    refs: Host,
    tails: Host,
    uses: Host,
    free: Host,
) -> None:
    """Takes the true `ages` of the steps from the id `first` on, and each stream's `next_ages` after the last of them.

    These steps let go of the frames that they turn out to share. Later steps stay guesses, which go on from these.
    """
    capacity = len(steps)
    depth = refs.shape[1]
    stop = first + len(ages)
    for step in range(max(first, head[FIRST]), head[STOP]):
        slot = step % capacity
        stream = steps[slot, STREAM]
        place = steps[slot, PLACE]
        previous = _slot_at(stream, place - 1, capacity, order) if place > streams[stream, OLDEST] else -1
        if step >= stop:
            if steps[slot, AGE] and previous >= 0:
                steps[slot, AGE] = steps[previous, AGE] + 1
            continue
        age = steps[slot, AGE] = ages[step - first]
        for n in range(depth - 1):
            frame = refs[previous, n + 1] if age and previous >= 0 else refs[slot, max(n, stack - 1 - age)]
            _refer(refs, slot, n, frame, head, uses, free)

    for stream in range(len(streams)):
        has_steps = streams[stream, END] > streams[stream, OLDEST]
        newest = _slot_at(stream, streams[stream, END] - 1, capacity, order) if has_steps else -1
        is_known = not has_steps or head[FIRST] + (newest - head[FIRST]) % capacity < stop
        if streams[stream, NEXT_AGE]:  # An episode that the caller has ended since stays so.
            streams[stream, NEXT_AGE] = next_ages[stream] if is_known else steps[newest, AGE] + 1
        if not is_known or not depth or tails[stream, 0] < 0:
            continue
        for n in range(depth - 1):
            frame = refs[newest, n] if has_steps else tails[stream, max(n, stack - max(1, next_ages[stream]))]
            _refer(tails, stream, n, frame, head, uses, free)


@kernel
def _following(slot: int, limit: int, crosses: bool, streams: Host, steps: Host, order: Host) -> int:
    stream = steps[slot, STREAM]
    place = steps[slot, PLACE]
    age = steps[slot, AGE]
    high = min(limit, streams[stream, END] - 1 - place)
    low = high if crosses else 0
    trial = high
    while low < high:  # Within an episode, and only there, age grows as place does.
        if steps[_slot_at(stream, place + trial, len(steps), order), AGE] == age + trial:
            low = trial
        else:
            high = trial - 1
        trial = (low + high + 1) // 2
    return low


@kernel
def _slots_of(ids: Host, steps: Host) -> Host:
    slots = ids % len(steps)
    for slot in slots:
        prefetch(steps, slot * steps.strides[0])
        prefetch(steps, slot * steps.strides[0] + 64)
    return slots


@kernel
def _id_after(first: int, slot: int, offset: int, steps: Host, order: Host) -> int:
    """The id of the step that comes `offset` after the step `first`, which lies in `slot`."""
    if len(order) == 1:
        return first + offset
    return first + (_slot_at(steps[slot, STREAM], steps[slot, PLACE] + offset, len(steps), order) - slot) % len(steps)


@kernel
def ahead(ids: Host, limit: int, crosses: bool, streams: Host, steps: Host, order: Host) -> tuple[Host, Host]:
    counts = np.empty(len(ids), np.int64)
    may_grow = np.empty(len(ids), np.bool_)
    for n, slot in enumerate(_slots_of(ids, steps)):
        stream = steps[slot, STREAM]
        counts[n] = _following(slot, limit, crosses, streams, steps, order)
        is_newest = steps[slot, PLACE] + counts[n] == streams[stream, END] - 1
        may_grow[n] = crosses or (is_newest and streams[stream, NEXT_AGE] > 0)
    return counts, may_grow


@kernel
def slices(fractions: Host, out: Host, crosses: bool, head: Host, streams: Host, steps: Host, order: Host) -> bool:
    """Tries the steps at these fractions of the ring as starts, and fills `out` with the ids of the slices that fit."""
    count = 0
    length = out.shape[1]
    for fraction in fractions:
        first = head[FIRST] + int(fraction * (head[STOP] - head[FIRST]))
        slot = first % len(steps)
        if _following(slot, length - 1, crosses, streams, steps, order) == length - 1:
            for offset in range(length):
                out[count, offset] = _id_after(first, slot, offset, steps, order)
            count += 1
            if count == len(out):
                return True
    return False


@kernel
def sum_rewards(
    ids: Host,
    powers: Host,
    rewards: Host,
    streams: Host,
    steps: Host,
    order: Host,
    lasts: Host,
    totals: Host,
    discounts: Host,
) -> None:
    """Fills in the id of the last step that is summed, the sum, and `powers[k]` for the k steps.

    Arrays are passed in, since returning one from a kernel costs more than making it.
    """
    slots = _slots_of(ids, steps)
    for n, slot in enumerate(slots):
        prefetch(rewards, slot * rewards.strides[0])
        lasts[n] = _following(slot, len(powers) - 2, False, streams, steps, order)
    for n, slot in enumerate(slots):  # A loop with few branches has many rewards on their way from memory at once.
        total = 0.0
        stream = steps[slot, STREAM]
        place = steps[slot, PLACE]
        for offset in range(lasts[n] + 1):
            total += powers[offset] * rewards[_slot_at(stream, place + offset, len(steps), order)]
        totals[n] = total
        discounts[n] = powers[lasts[n] + 1]
        lasts[n] = _id_after(ids[n], slot, lasts[n], steps, order)
