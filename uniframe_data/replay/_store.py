"""The steps of a buffer whose keys are known: their index, and the storages that hold their values."""

import functools
import secrets
import shutil
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from uniframe_interface.arrays import Array, Host, KeyPath, Leaves, describe_key
from uniframe_interface.backends import backend_of, to_host

from ..common import Request, Rows, completely
from ..samplers import roles_of
from ..storages import MemoryColumn, TensorStorage, create_in_memory
from ._index import StepIndex, index_bytes_per_step, kernels, most_frames
from ._layout import ORIGIN, Columns, Layout
from ._memory import Memory, TooLargeError
from ._packed import PackedStorage
from ._segments import SegmentedSlots
from ._shared_rows import SharedEncodedSlots
from ._slots import EncodedSlots, Slots
from ._tables import FIRST, WRITING

_NO_CUTS = np.zeros(0, bool)
_NOT_PLACED = np.zeros((0, 3), np.int64)
_BYTE = np.dtype(np.uint8)
_ID = np.dtype(np.int64)
_DISCOUNT = np.dtype(np.float32)
_MOST_STEPS = (1 << 30) - (1 << 20)  # Frames, of which a step may have two, are numbered in 32 bits.


@dataclass(slots=True)
class Insertion:
    """Rows on their way into a ring, with what is needed to go on after an interrupt. See the `commit` kernel.

    `items` are the prepared rows of the leaves that have storages of their own. With them there are no more rows than
    the capacity, so no slot comes twice.
    """

    payload: bytes | Columns
    block_rows: int
    count: int
    streams: Rows
    cuts: Host | None = None
    items: Leaves | None = None
    first_id: int | None = None  # That of the first row, once storing has begun.
    placed: Rows | None = None

    can_be_dropped: ClassVar[bool] = True  # Whether the ring is whole even if storing has failed half way.

    def rows_before(self, stored: int) -> int:
        """How many rows are dealt with when this many are stored. Those of a negative stream are passed over."""
        if not stored:
            return 0
        return int(np.flatnonzero(np.resize(self.streams, self.count) >= 0)[stored - 1]) + 1


class _SumPlan(NamedTuple):
    """For n-step transitions: the reward of each slot, and the leaves that come from the first and the last step."""

    rewards: Host
    of_first: tuple[KeyPath, ...]
    of_last: tuple[KeyPath, ...]


class StepStore:
    """A StepIndex, and the storages that `layout` asks for: the records, the frames, and one for each other leaf.

    `slots` has each stored leaf, wherever it lies. The leaves `in_segments` are kept so even if they could be
    overwritten, since a save has them so.
    """

    def __init__(
        self, layout: Layout, capacity: int, streams: int, memory: Memory, in_segments: Collection[KeyPath] = ()
    ) -> None:
        self.layout = layout
        self.memory = memory
        self.capacity = capacity
        self._clock = 1
        self.has_moved_frames = False  # Whether older steps show other frames than at the last save.
        self._all_in_record = len(layout.in_record) == len(layout.leaves)
        most = most_frames(capacity, streams, layout.depth)
        likely = capacity + capacity // 64 + 2 * streams * layout.depth + 2 + self._spare_frames(streams)
        frames = most if memory.is_fixed else min(most, likely)
        index_bytes = capacity * index_bytes_per_step(streams, layout.depth)
        memory.check_room(index_bytes, capacity * (layout.record_bytes + layout.frame_bytes))
        if capacity > _MOST_STEPS:
            raise TooLargeError(f"one buffer holds at most {_MOST_STEPS:,} steps, not {capacity:,}")

        self.slots: dict[KeyPath, Slots] = {}
        for path in layout.in_own_storage:
            rows, most_rows = (frames, most) if path in layout.shared else (capacity, capacity)
            try:
                self.slots[path] = self._make_slots(path, rows, most_rows, path in in_segments)
            except ValueError as error:
                raise type(error)(f"{describe_key(path)}: {error}") from None
        self.index = self._make_index(streams)
        self.records = self._make_packed(layout.in_record, memory.rows("records", capacity, layout.record_bytes))
        self.frames = self._make_packed(layout.in_frame, memory.rows("frames", frames, layout.frame_bytes))
        self.slots |= {path: Slots(self.records, capacity, path) for path in layout.in_record}
        self.slots |= {path: Slots(self.frames, most, path) for path in layout.in_frame}
        self._overwrites = memory.table((1,), np.int64)

    def _spare_frames(self, streams: int) -> int:
        return 0

    def _make_index(self, streams: int) -> StepIndex:
        return StepIndex(self.capacity, streams, self.layout.depth, self.layout.last_bytes, self.memory)

    def _make_packed(self, offsets: dict[KeyPath, int], table: Host) -> PackedStorage:
        return PackedStorage(self.layout.space.with_only(list(offsets)), offsets, table)

    def _make_slots(self, path: KeyPath, rows: int, most_rows: int, in_segments: bool) -> Slots:
        """A new storage for one leaf. It is overwritten in place if it can be, and otherwise kept in segments."""
        space = self.layout.leaves[path]
        spec = self.layout.specs[path]
        device = self.layout.devices.get(path)
        if device is not None:
            on_device = Slots(TensorStorage.create(space, backend=device), most_rows)
            try:
                on_device.grow(rows)
            except (RuntimeError, MemoryError) as error:
                raise TooLargeError(f"{rows:,} rows do not fit on {device}: {error}") from None
            return on_device
        if spec.storage is TensorStorage:  # Text stays on the host, whatever the options say.
            spec = TensorStorage.spec()
        storage = None if in_segments else create_in_memory(spec, space)
        if storage is not None and isinstance(storage.stored_column, MemoryColumn):
            if self.memory.is_fixed and not space.dtype.hasobject:
                return SharedEncodedSlots(storage, storage.stored_column, most_rows, self.memory, len(self.slots))
            return EncodedSlots(storage, storage.stored_column, most_rows)
        if storage is not None and storage.can_overwrite:
            return Slots(storage, most_rows)
        if not in_segments and not spec.derives_from_built_in:
            directory = self.memory.folder.path / f"storage-{secrets.token_hex(6)}"
            directory.mkdir()
            storage = spec.create(space, directory / "data")
            if storage.can_overwrite:
                self.memory.watch_for_forks()
                return Slots(storage, most_rows)
            shutil.rmtree(directory, ignore_errors=True)
        return SegmentedSlots(spec, space, most_rows, self.memory.folder)

    def insertion(self, leaves: Leaves, streams: Rows, cuts: Host | None, items: Leaves) -> Insertion:
        """For checked leaves with a row for each of `streams`, and the `items` that `prepare` made of them."""
        return Insertion(self.layout.in_place(leaves), len(streams), len(streams), streams, cuts, items)

    def prepare(self, leaves: Leaves) -> Leaves:
        """What the storages will be given. A row that any of them refuses is a ValueError, and changes nothing."""
        items = {}
        for path, values in leaves.items():
            stored = self.layout.obs_of(path) if path in self.layout.shared else path
            if stored in self.layout.in_own_storage:
                try:
                    items[path] = self.slots[stored].prepare(values)
                except ValueError as error:
                    raise ValueError(f"{describe_key(path)} {error}") from None
        return items

    def insert(self, new: Insertion) -> None:
        """Adds the rows. Called again before any other change, it does only what is left to do."""
        try:
            self._commit(new)
        finally:
            if new.items and new.placed is not None:  # The storages get whichever steps the index has.
                self._put(new.placed, np.resize(new.streams, new.count), new.items)

    def _commit(self, new: Insertion) -> None:
        """Gives the rows to the index, the records and the frames."""
        self.memory.note_change()
        layout = self.layout
        index = self.index
        if new.first_id is None:
            new.placed = np.full((new.count, 3), -1) if new.items else _NOT_PLACED
            new.first_id = index.next_id
            done = 0
        else:
            done = new.rows_before(index.next_id - new.first_id)
        payload = new.payload
        if isinstance(payload, Columns):
            data, spacing, fields, pairs = ORIGIN, 1, payload.fields, payload.pairs
        else:
            data, spacing, fields, pairs = np.frombuffer(payload, _BYTE), new.block_rows, layout.fields, layout.pairs
        cuts = _NO_CUTS if new.cuts is None else new.cuts
        rows = new.streams, cuts, new.placed, fields, pairs, layout.flags
        while done < new.count:
            tables = self.records.table, self.frames.table, *index.arrays()
            done = kernels().commit(data, new.block_rows, spacing, layout.has_next, done, new.count, *rows, *tables)
            if done < new.count:
                self._grow()

    def _put(self, placed: Rows, streams: Rows, items: Leaves) -> None:
        for path in self.layout.in_own_storage:
            values = items[path]
            owners = streams
            if path not in self.layout.shared:
                slots = placed[:, 0]
            elif not self.layout.has_next:
                slots = placed[:, 1]
            else:  # Each obs and then its next_obs: the order of time, which video needs.
                backend = backend_of(values)
                in_time = np.arange(2 * len(placed)).reshape(2, -1).T.ravel()
                values = backend.take_rows(backend.concatenate((values, items[self.layout.next_of(path)])), in_time)
                slots = placed[:, 1:].ravel()
                owners = streams.repeat(2)
            used = np.flatnonzero(slots >= 0)
            if len(used) == len(slots):
                self.slots[path].put(slots, values, owners)
            elif len(used):
                self.slots[path].put(slots[used], backend_of(values).take_rows(values, used), owners[used])

    def settle(self) -> None:
        """Has the storages do the work that follows a change, and may fail."""
        if not self.layout.in_own_storage:
            return
        ended = self.index.has_ended()
        for path in self.layout.in_own_storage:
            self.slots[path].settle(ended)

    def _grow(self) -> None:
        self.index.widen_order()
        if self.layout.shares and len(self.frames) - self.index.frames_in_use < 2:
            self.grow_frames(len(self.frames) + len(self.frames) // 16 + 2)

    def grow_frames(self, count: int) -> None:
        count = min(count, self.index.most_frames)
        if count > len(self.frames):
            for path in self.layout.observed:
                self.slots[path].grow(count)
            self.frames.table = self.memory.rows("frames", count, self.layout.frame_bytes, self.frames.table)

    def read_steps(self, ids: Rows) -> Leaves:
        """Every leaf of these steps."""
        if self._all_in_record:
            return self.records.gather((), ids, self.index.counters[FIRST])
        return self.read(dict.fromkeys(self.layout.leaves, ids))

    def read_sequences(self, ids: Rows) -> Leaves | None:
        """Every leaf in the leading shape of `ids`, if that is quicker than reshaping them."""
        return self.records.gather((), ids, self.index.counters[FIRST]) if self._all_in_record else None

    def read(self, request: Request) -> Leaves:
        """Each leaf of the request, of the steps whose ids it gives."""
        layout = self.layout
        leaves: Leaves = {}
        in_records: Request = {}
        in_frames: Request = {}
        for path, ids in request.items():
            if path in layout.in_record:
                in_records[path] = ids
            elif path in layout.shared:
                shown = self.index.refs[ids % self.capacity, layout.shown_frames(path)]
                in_frames[path] = shown.astype(np.int64).ravel()
            else:
                leaves[path] = self.slots[path].get(ids % self.capacity)
        leaves |= self.records.read_leaves(in_records, self.index.counters[FIRST])
        return leaves | self._read_frames(in_frames) if in_frames else leaves

    def _read_frames(self, request: Request) -> Leaves:
        leaves = {}
        for path in dict.fromkeys(map(self.layout.obs_of, request)):
            twins = [twin for twin in (path, self.layout.next_of(path)) if twin in request]
            if path in self.layout.in_frame:
                for twin in twins:
                    leaves[twin] = self.frames.gather((path,), request[twin])[path]
            else:  # Together, so that a frame that both show is decoded once.
                values = self.slots[path].get(np.concatenate([request[twin] for twin in twins]))
                split = len(request[twins[0]])
                leaves.update(zip(twins, (values[:split], values[split:]), strict=False))
        size = self.layout.frame_stack
        if size > 1:
            return {path: value.reshape((len(value) // size, size, *value.shape[1:])) for path, value in leaves.items()}
        return leaves

    @functools.cached_property
    def _sum_plan(self) -> _SumPlan | None:
        """None unless the reward is one float in the record, and the index knows where every episode ends."""
        layout = self.layout
        summed = (layout.names.reward,)
        reward = layout.leaves.get(summed)
        if reward is None or summed not in layout.in_record or reward.shape or reward.dtype.char not in "fd":
            return None
        roles = roles_of(layout.space, layout.names)
        if not set(roles.boundaries) <= set(layout.names.flags):
            return None
        of_last = tuple(path for path in layout.leaves if path in roles.of_last_step)
        of_first = tuple(path for path in layout.leaves if path not in (*of_last, summed))
        return _SumPlan(self.records.scalars(summed), of_first, of_last)

    def read_summed(self, ids: Rows, powers: Host) -> Leaves | None:
        """The n-step transitions from these steps, if a kernel can sum them. `powers` are gamma's, from 0 to n."""
        if self._sum_plan is None:
            return None
        rewards, of_first, of_last = self._sum_plan
        index = self.index
        count = len(ids)
        lasts, totals, discounts = np.empty(count, _ID), np.empty(count, rewards.dtype), np.empty(count, _DISCOUNT)
        kernels().sum_rewards(ids, powers, rewards, index.streams, index.steps, index.order, lasts, totals, discounts)
        leaves: Leaves = {(self.layout.names.reward,): totals, ("discount",): discounts}
        if not (self._all_in_record and of_first and of_last):
            return leaves | self.read(dict.fromkeys(of_first, ids) | dict.fromkeys(of_last, lasts))
        first = index.counters[FIRST]
        leaves |= self.records.gather(of_first, ids, first)
        return leaves | self.records.gather(of_last, lasts, first)

    @property
    def overwrites(self) -> int:
        """A count that rises whenever values are changed in place, by any process."""
        return int(self._overwrites[0])

    def prepare_write(self, ids: Rows, leaves: Leaves) -> Callable[[], None]:
        """Checks new values for distinct live steps, and returns the function that writes them."""
        slots = ids % self.capacity
        for path, values in leaves.items():
            if path in self.layout.shared and self.layout.sharing is True:
                raise TypeError(f"{describe_key(path)} is shared by neighbouring steps, and cannot be overwritten")
            if path in self.layout.names.flags and not self._holds(path, slots, values):
                raise ValueError(f"{describe_key(path)} cannot change: the episodes were laid out by it")
        items = leaves | self.prepare(leaves)
        return lambda: completely(lambda: self._overwrite(slots, items))

    def _holds(self, path: KeyPath, slots: Rows, values: Array) -> bool:
        return np.array_equal(to_host(self.slots[path].get(slots)), to_host(values))

    def _overwrite(self, slots: Rows, items: Leaves) -> None:
        self.memory.note_change()
        self._overwrites[0] += 1
        for path, values in items.items():
            if path in self.layout.shared:
                self.slots[self.layout.obs_of(path)].put(self._own_frames(slots, path), values)
            else:
                self.slots[path].put(slots, values)
        self.settle()

    def _own_frames(self, slots: Rows, path: KeyPath) -> Rows:
        """The frames that these steps show under `path`. One that another step shows too is copied first."""
        index = self.index
        column = int(path not in self.layout.observed)
        if index.head[WRITING]:  # An interrupt came while the frames were being counted.
            index.rebuild()
        copied = slots[index.uses[index.refs[slots, column]] > 1]
        if len(copied):
            self.grow_frames(index.frames_in_use + len(copied) + 2)
            self.has_moved_frames = True
            index.head[WRITING] = -1
            old = index.refs[copied, column]
            new = index.take_frames(len(copied))
            self.frames.table[new] = self.frames.table[old]
            index.refs[copied, column] = new
            index.uses[new] = 1
            index.uses[old] -= 1
            index.head[WRITING] = 0
        return index.refs[slots, column].astype(np.int64)

    def write_packed(self, slots: Rows, leaves: Leaves) -> None:
        """The quick way to overwrite leaves of the record that are no flags. Negative slots are skipped."""
        self.memory.note_change()
        self._overwrites[0] += 1
        for path in leaves:
            self.slots[path].stamp(slots[slots >= 0])
        self.records.write_leaves(slots, leaves)

    def tick(self) -> int:
        """The time on the clocks of the slots. Whatever is put from now on is later."""
        self._clock += 1
        for slots in self.slots.values():
            slots.clock = self._clock
        return self._clock - 1

    def clear(self) -> None:
        completely(self._clear)

    def _clear(self) -> None:
        self.memory.note_change()
        self.index.clear()
        for slots in self.slots.values():
            slots.clear()

    def bytes_of(self, steps: int) -> int:
        """What this many steps take, if they are like those that are there."""
        self.index.catch_up()
        held = len(self.index.ids)
        frames = steps
        if held > 100 or steps == held > 0:
            frames = steps * self.index.frames_in_use // held
        stored = sum(
            slots.bytes_of(frames if path in self.layout.shared else steps) for path, slots in self.slots.items()
        )
        return stored + steps * index_bytes_per_step(len(self.index.streams), self.layout.depth)
