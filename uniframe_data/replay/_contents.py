"""The steps of a ring whose keys are known."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import proxy

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Leaves, describe_key, empty
from uniframe_interface.backends import backend_of, to_host
from uniframe_interface.spaces import LeafSpace

from ..common import Request, Rows, completely
from ..files import Folder, MemoryFolder
from ..samplers._roles import roles_of
from ..storages import TensorStorage
from ..storages._packed import BlobStorage
from ..storages._persist import build
from ..storages._spec import StorageSpec
from ._columns import Column, DeviceColumn, EncodedColumn, PackedColumn
from ._layout import FLAGS, Layout, next_of, obs_of
from ._ledger import Ledger, kernels
from ._memory import Memory, TooLargeError
from ._segments import SegmentColumn
from ._tables import FREE, HIGH, NEXT_AGE

_NO_CUTS, _NOT_PLACED = np.zeros(0, bool), np.zeros((0, 3), np.int64)
_BYTE, _REWARD = np.dtype(np.uint8), ("reward",)
_QUICKLY_COPIED_BYTES = 1 << 18  # Aligning a smaller block for jax would cost more than its copy does.
_MOST_PLANS = 64
_MOST_STEPS = (1 << 30) - (1 << 20)  # Frames, of which a step may have two, are numbered in 32 bits.


def encoded_column(spec: StorageSpec, space: LeafSpace, most_rows: int, folder: Callable[[], Folder]) -> Column:
    """For a leaf that is no plain array."""
    if spec.storage is TensorStorage:
        spec = TensorStorage.spec()
    in_memory = MemoryFolder()
    in_memory.access.allow_pickle = True
    example = build(spec, space, in_memory)
    if isinstance(example, BlobStorage):
        return EncodedColumn(example, most_rows)
    return SegmentColumn(example, spec, most_rows, folder())


class _Gather:
    """Copies fields of `count` rows to one new block of memory, as an array each."""

    def __init__(self, leaves: dict[KeyPath, LeafSpace], offsets: dict[KeyPath, int], count: int) -> None:
        fields, self._views, self._size = [], [], 0
        for path in sorted(leaves, key=offsets.__getitem__):
            fields.append((leaves[path].row_bytes, offsets[path], self._size))
            self._views.append((path, (count, *leaves[path].shape), leaves[path].dtype, self._size))
            self._size += -(-count * leaves[path].row_bytes // 64) * 64
        self._fields, self._kernel = np.array(fields, np.int64), kernels().gather

    def __call__(self, table: Host, ids: Rows, first: int) -> Leaves:
        out = (np.empty if self._size < _QUICKLY_COPIED_BYTES else empty)((self._size,), _BYTE)
        self._kernel(table, ids, first, self._fields, out)
        return {path: np.ndarray(shape, dtype, out, offset) for path, shape, dtype, offset in self._views}


@dataclass(slots=True)
class Insertion:
    """Rows on their way into a ring, with what is needed to go on after an interrupt. See the `commit` kernel.

    With `items`, which are the rows of the columns, there are no more rows than the capacity, so no slot comes twice.
    """

    wire: bytes
    block_rows: int
    count: int
    streams: Rows
    cuts: Host | None = None
    items: Leaves | None = None
    first_id: int | None = None  # That of the first row, once storing has begun.
    placed: Rows | None = None

    def rows_before(self, stored: int) -> int:
        """How many rows are dealt with when this many are stored. Those of a negative stream are passed over."""
        if not stored:
            return 0
        return int(np.flatnonzero(np.resize(self.streams, self.count) >= 0)[stored - 1]) + 1


class Contents:
    """The ledger, records, frames and columns that hold a buffer's steps."""

    def __init__(self, layout: Layout, capacity: int, streams: int, memory: Memory) -> None:
        self.layout, self.memory, self.capacity, self._clock = layout, memory, capacity, 1
        most_frames = Ledger.frames_for(capacity, streams, layout.depth)
        frames = (
            most_frames
            if memory.is_fixed
            else min(most_frames, capacity + capacity // 64 + 2 * streams * layout.depth + 2)
        )
        tables = capacity * Ledger.step_bytes(streams, layout.depth)
        memory.check_room(tables, capacity * (layout.record_bytes + layout.frame_bytes))
        if capacity > _MOST_STEPS:
            raise TooLargeError(f"one buffer holds at most {_MOST_STEPS:,} steps, not {capacity:,}")
        self.columns: dict[KeyPath, Column] = {}
        for path in (*layout.in_record, *layout.in_frame, *layout.columns):
            rows, most = (frames, most_frames) if path in layout.shared else (capacity, capacity)
            try:
                self.columns[path] = self._make_column(path, rows, most)
            except ValueError as error:
                raise type(error)(f"{describe_key(path)}: {error}") from None
        self.ledger = Ledger(capacity, streams, layout.depth, layout.last_bytes, memory)
        self.records = memory.rows("records", capacity, layout.record_bytes)
        self.frames = memory.rows("frames", frames, layout.frame_bytes)
        self._gathers: dict[tuple[Any, ...], _Gather] = {}
        self._all_in_record = len(layout.in_record) == len(layout.leaves)

    def _make_column(self, path: KeyPath, rows: int, most: int) -> Column:
        layout, space = self.layout, self.layout.leaves[path]
        for name, offsets in (("records", layout.in_record), ("frames", layout.in_frame)):
            if path in offsets:
                return PackedColumn(space, most, proxy(self), name, offsets[path])
        if path not in layout.devices:
            return encoded_column(layout.specs[path], space, most, lambda: self.memory.folder)
        try:
            return DeviceColumn(space, most, rows, layout.devices[path])
        except (RuntimeError, MemoryError) as error:
            raise TooLargeError(f"{rows:,} rows do not fit on {layout.devices[path]}: {error}") from None

    def prepare(self, leaves: Leaves) -> Leaves:
        """What the columns will be given. A row that any of them refuses is a ValueError, and changes nothing."""
        items = {}
        for path, values in leaves.items():
            if (column := obs_of(path) if path in self.layout.shared else path) in self.layout.columns:
                try:
                    items[path] = self.columns[column].prepare(values)
                except ValueError as error:
                    raise ValueError(f"{describe_key(path)} {error}") from None
        return items

    def store(self, new: Insertion) -> None:
        """Adds the rows. Called again before any other change, it does only what is left to do."""
        self.memory.note_change()
        layout = self.layout
        if new.first_id is None:
            new.placed = np.full((new.count, 3), -1) if new.items else _NOT_PLACED
            new.first_id = self.ledger.next_id
            done = 0
        else:
            done = new.rows_before(self.ledger.next_id - new.first_id)
        data = np.frombuffer(new.wire, _BYTE)
        cuts = _NO_CUTS if new.cuts is None else new.cuts
        rows = new.streams, cuts, new.placed, layout.fields, layout.pairs, layout.flags
        try:
            while done < new.count:
                tables = self.ledger.arrays()
                done = kernels().commit(
                    data, new.block_rows, done, new.count, *rows, self.records, self.frames, *tables
                )
                if done < new.count:
                    self._grow()
        finally:
            if new.items and new.placed is not None:  # The columns get whichever steps the ledger has.
                self._put(new.placed, np.resize(new.streams, new.count), new.items)

    def _put(self, placed: Rows, streams: Rows, items: Leaves) -> None:
        for path in self.layout.columns:
            if path not in self.layout.shared:
                slots, values, owners = placed[:, 0], items[path], streams
            elif self.layout.has_next:  # In the order of time, which video needs.
                both, count = (items[path], items[next_of(path)]), len(placed)
                backend, slots, owners = backend_of(both[0]), placed[:, 1:].ravel(), streams.repeat(2)
                values = backend.take_rows(backend.concatenate(both), np.arange(2 * count).reshape(2, -1).T.ravel())
            else:
                slots, values, owners = placed[:, 1], items[path], streams
            if len(used := np.flatnonzero(slots >= 0)) < len(slots):
                slots, values, owners = slots[used], backend_of(values).take_rows(values, used), owners[used]
            self.columns[path].put(slots, values, owners)

    def settle(self) -> None:
        ended = self.ledger.streams[:, NEXT_AGE] == 0
        for path in self.layout.columns:
            self.columns[path].settle(ended)

    def _grow(self) -> None:
        head = self.ledger.head
        self.ledger.widen_order()
        if self.layout.shares and len(self.frames) - head[HIGH] + head[FREE] < 2:
            self.grow_frames(len(self.frames) + len(self.frames) // 16 + 2)

    def grow_frames(self, count: int) -> None:
        if (count := min(count, self.ledger.most_frames)) > len(self.frames):
            for path in self.layout.observed:
                self.columns[path].grow(count)
            self.frames = self.memory.rows("frames", count, self.layout.frame_bytes, self.frames)

    def _gather(self, paths: tuple[KeyPath, ...], count: int) -> _Gather:
        if (found := self._gathers.get((paths, count))) is None:
            if len(self._gathers) >= _MOST_PLANS:
                self._gathers.clear()
            layout = self.layout
            leaves = {path: layout.leaves[path] for path in paths or layout.leaves}
            offsets = layout.in_record | {path: layout.in_frame.get(obs_of(path), 0) for path in layout.shared}
            found = self._gathers[paths, count] = _Gather(leaves, offsets, count)
        return found

    def read_all(self, ids: Rows) -> Leaves:
        if self._all_in_record:
            return self._gather((), len(ids))(self.records, ids, self.ledger.ids.start)
        return self.read(dict.fromkeys(self.layout.leaves, ids))

    @functools.cached_property
    def _for_sums(self) -> tuple[Host, tuple[KeyPath, ...], tuple[KeyPath, ...]] | None:
        """If the reward is one float in the record: those of all slots, and the keys of the first and the last step."""
        layout, reward = self.layout, self.layout.leaves.get(_REWARD)
        if reward is None or _REWARD not in layout.in_record or reward.shape or reward.dtype.char not in "fd":
            return None
        rewards = np.ndarray(
            (self.capacity,), reward.dtype, self.records, layout.in_record[_REWARD], (layout.record_bytes,)
        )
        roles = roles_of(layout.space)
        if not roles.has_only_buffer_flags:  # The ledger does not know where such episodes end.
            return None
        of_last = tuple(path for path in layout.leaves if path in roles.of_last_step)
        return rewards, tuple(path for path in layout.leaves if path not in (*of_last, _REWARD)), of_last

    def read_summed(self, ids: Rows, powers: Host) -> Leaves | None:
        if self._for_sums is None:
            return None
        (rewards, of_first, of_last), ledger = self._for_sums, self.ledger
        lasts, totals, discounts = kernels().sum_rewards(
            ids, powers, rewards, ledger.streams, ledger.steps, ledger.order
        )
        leaves: Leaves = {_REWARD: totals, ("discount",): discounts}
        if not (self._all_in_record and of_first and of_last):
            return leaves | self.read(dict.fromkeys(of_first, ids) | dict.fromkeys(of_last, lasts))
        first = ledger.ids.start
        leaves |= self._gather(of_first, len(ids))(self.records, ids, first)
        return leaves | self._gather(of_last, len(ids))(self.records, lasts, first)

    def read(self, request: Request) -> Leaves:
        layout, leaves, first = self.layout, {}, self.ledger.ids.start
        together: dict[int, list[KeyPath]] = {}
        frames: Request = {}
        for path, ids in request.items():
            if path in layout.in_record:
                together.setdefault(id(ids), []).append(path)
            elif path in layout.shared:
                frames[path] = (
                    self.ledger.refs[ids % self.capacity, layout.frame_columns(path)].astype(np.int64).ravel()
                )
            else:
                leaves[path] = self.columns[path].get(ids % self.capacity)
        for paths in together.values():
            leaves.update(self._gather(tuple(paths), len(ids := request[paths[0]]))(self.records, ids, first))
        return leaves | self._read_frames(frames) if frames else leaves

    def _read_frames(self, request: Request) -> Leaves:
        layout, leaves = self.layout, {}
        for path in dict.fromkeys(map(obs_of, request)):
            twins = [twin for twin in (path, next_of(path)) if twin in request]
            if path in layout.in_frame:
                for twin in twins:
                    leaves.update(self._gather((twin,), len(request[twin]))(self.frames, request[twin], 0))
            else:  # Together, so that a frame that both show is decoded once.
                values = self.columns[path].get(np.concatenate([request[twin] for twin in twins]))
                split = len(request[twins[0]])
                leaves.update(zip(twins, (values[:split], values[split:]), strict=False))
        if (size := layout.frame_stack) > 1:
            return {path: value.reshape((len(value) // size, size, *value.shape[1:])) for path, value in leaves.items()}
        return leaves

    def write(self, ids: Rows, leaves: Leaves) -> None:
        """Overwrites distinct live steps, or refuses all."""
        slots = ids % self.capacity
        for path, values in leaves.items():
            if path in self.layout.shared:
                raise TypeError(f"{describe_key(path)} is shared by neighbouring steps, and cannot be overwritten")
            if path in FLAGS and not np.array_equal(self.columns[path].get(slots), to_host(values)):
                raise ValueError(f"{describe_key(path)} cannot change: the episodes were laid out by it")
        items = leaves | self.prepare(leaves)
        completely(lambda: self._overwrite(slots, items))

    def _overwrite(self, slots: Rows, items: Leaves) -> None:
        self.memory.note_change()
        for path, values in items.items():
            self.columns[path].put(slots, values)
        self.settle()

    def tick(self) -> int:
        """The time on the columns' clocks. Whatever is put from now on is later."""
        self._clock += 1
        for column in self.columns.values():
            column.clock = self._clock
        return self._clock - 1

    def clear(self) -> None:
        completely(self._clear)

    def _clear(self) -> None:
        self.memory.note_change()
        self.ledger.clear()
        for column in self.columns.values():
            column.clear()

    def bytes_of(self, steps: int) -> int:
        """For this many steps, if they are like those that are there."""
        held, head = len(self.ledger.ids), self.ledger.head
        frames = steps * int(head[HIGH] - head[FREE]) // held if held > 100 or steps == held > 0 else steps
        columns = sum(c.bytes_of(frames if path in self.layout.shared else steps) for path, c in self.columns.items())
        return columns + steps * Ledger.step_bytes(len(self.ledger.streams), self.layout.depth)
