"""The steps of a buffer whose arrays all lie on one device. Adding and reading them only queues work there."""

import functools
from collections.abc import Collection
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, cast

import numpy as np

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Array, Host, KeyPath, Leaves, is_float
from uniframe_interface.backends import backend_of

from ..common import Request, Rows, paths_by_rows
from ..samplers import Roles, discounted_sums, roles_of
from ._device_ages import Succession, ages_of_new_rows, any_of_each_row, bytes_differ
from ._device_index import DeviceIndex
from ._store import Insertion, StepStore

_ADDS_AHEAD = 8  # Frames are kept spare, so that the host can get this far ahead of what the device has reported.


class _Writes(NamedTuple):
    """What the device is to be given. `frames` has, for each observed leaf, every obs and then every next_obs."""

    slots: Array
    ages: Array
    next_ages: Array
    in_slots: Leaves
    frames: Leaves


@dataclass(slots=True)
class _DeviceInsertion(Insertion):
    """The index has the steps before the device gets them, so it is tried again until the device has them all."""

    writes: _Writes | None = None

    can_be_dropped: ClassVar[bool] = False


class DeviceStore(StepStore):
    """A StepStore for a layout that has a `sole_device`. Only text stays on the host."""

    index: DeviceIndex

    @property
    def device(self) -> ComputeBackend:
        return cast(ComputeBackend, self.layout.sole_device)

    def _make_index(self, streams: int) -> DeviceIndex:
        layout = self.layout
        return DeviceIndex(self.capacity, streams, layout.depth, layout.frame_stack, self.memory, self.device)

    def _spare_frames(self, streams: int) -> int:
        return 2 * streams * _ADDS_AHEAD

    def insertion(self, leaves: Leaves, streams: Rows, cuts: Host | None, items: Leaves) -> Insertion:
        """Does all that takes memory on the device, and so may fail. It must be inserted before any other change."""
        used = np.flatnonzero(streams >= 0)
        if len(used) < len(streams):
            sent = self.device.from_numpy(used)
            items = {
                path: backend_of(rows).take_rows(rows, used if isinstance(rows, np.ndarray) else sent)
                for path, rows in items.items()
            }
            streams = streams[used]
            cuts = None if cuts is None else cuts[used]
        writes = self._plan_writes(items, streams, cuts) if len(used) else None
        return _DeviceInsertion(self.layout.in_place({}), len(used), len(used), streams, cuts, items, writes=writes)

    def _plan_writes(self, items: Leaves, streams: Rows, cuts: Host | None) -> _Writes:
        layout = self.layout
        device = self.device
        index = self.index
        frames = {}
        if layout.shares:
            self._make_room_for_frames(len(streams) * (1 + layout.has_next))
            for path in layout.observed:
                twins = [path, layout.next_of(path)] if layout.has_next else [path]
                frames[path] = device.concatenate([items[twin] for twin in twins])
        rows = Succession.of(streams)
        beginnings = [self._jumps(path, frames[path], rows) for path in frames if layout.has_next]
        if cuts is not None:
            beginnings.append(device.from_numpy(cuts))
        ends = any_of_each_row(device.astype(items[path], bool) for path in layout.names.flags if path in items)
        ages, next_ages = ages_of_new_rows(device, rows, index.next_ages, any_of_each_row(beginnings), ends)
        slots = device.from_numpy(np.arange(index.next_id, index.next_id + len(streams)) % self.capacity)
        in_slots = {path: values for path, values in items.items() if path not in layout.shared}
        return _Writes(slots, ages, next_ages, in_slots, frames)

    def _jumps(self, path: KeyPath, frames: Array, rows: Succession) -> Array:
        """Where each obs differs from the next_obs before it."""
        count = len(rows.streams)
        newest = self.index.tails[rows.streams, -1].astype(np.int64)
        kept = self.slots[path].storage.read(np.maximum(newest, 0))  # Without one, an episode begins in any case.
        return bytes_differ(self.device, frames[:count], rows.before_each(self.device, kept, frames[count:]))

    def _make_room_for_frames(self, count: int) -> None:
        """The frames that steps turn out to share come free with the device's report, so that comes before growing."""
        index = self.index

        def lacking(wanted: int) -> int:
            return min(index.frames_in_use + wanted, index.most_frames) - len(self.frames)

        if lacking(count) <= 0:
            return
        wanted = count + self._spare_frames(len(index.streams))
        while lacking(wanted) > 0 and index.confirmed < index.next_id:
            index.wait_for_report()
        if lacking(wanted) > 0:
            self.grow_frames(len(self.frames) + len(self.frames) // 16 + lacking(wanted))

    def insert(self, new: Insertion) -> None:
        writes = cast(_DeviceInsertion, new).writes
        if writes is None:
            return
        self._commit(new)
        placed = cast(Rows, new.placed)
        index = self.index
        index.ages.write(writes.slots, writes.ages)
        index.next_ages = writes.next_ages
        for path, values in list(writes.in_slots.items()):
            if path in self.layout.devices:
                self.slots[path].storage.write(writes.slots, values)
            else:
                self.slots[path].put(placed[:, 0], values, new.streams)
            del writes.in_slots[path]  # The caller's array, which may have changed by the time of another try.
        if writes.frames:
            frames = placed[:, 1 : 2 + self.layout.has_next].T.reshape(-1)
            sent = self.device.from_numpy(frames)
            for path, values in writes.frames.items():
                self.slots[path].stamp(frames)
                self.slots[path].storage.write(sent, values)

    def settle(self) -> None:
        self.index.keep_in_touch()
        super().settle()

    def read(self, request: Request) -> Leaves:
        leaves: Leaves = {}
        for ids, paths in paths_by_rows(request):
            slots = ids % self.capacity
            leaves |= self._read_slots(paths, slots, self.device.from_numpy(slots))
        return leaves

    def _read_slots(self, paths: Collection[KeyPath], slots: Rows, sent: Array, chosen: Array = None) -> Leaves:
        """These leaves of the `slots`, which the device has as `sent`; or of those that the device has `chosen`."""
        layout = self.layout
        device = self.device
        if chosen is not None:
            sent = device.take_rows(sent, chosen)
        leaves = {}
        frames = None
        for path in paths:
            if path not in layout.devices:
                leaves[path] = self.slots[path].get(slots)
            elif path not in layout.shared:
                leaves[path] = self.slots[path].storage.read(sent)
            else:
                frames = self._frames_of(slots, sent, chosen) if frames is None else frames
                values = self.slots[layout.obs_of(path)].storage.read(frames[:, layout.shown_frames(path)].reshape(-1))
                stack = (layout.frame_stack,) if layout.frame_stack > 1 else ()
                leaves[path] = values.reshape((len(sent), *stack, *values.shape[1:]))
        return leaves

    def _frames_of(self, slots: Rows, sent: Array, chosen: Array) -> Array:
        """The host may have guessed a stack that goes back beyond its episode, so the device cuts each short."""
        device = self.device
        frames = device.from_numpy(self.index.refs[slots].astype(np.int64))
        if chosen is not None:
            frames = device.take_rows(frames, chosen)
        if self.layout.frame_stack == 1:
            return frames
        count, depth = frames.shape
        places = device.from_numpy(np.arange(count * depth).reshape(count, depth))
        of_obs = places[:, self.layout.frame_stack - 1]
        of_first_obs = of_obs - self.index.ages.read(sent)
        return device.take_rows(frames.reshape(-1), device.xp.maximum(places, of_first_obs[:, None]))

    @functools.cached_property
    def _roles(self) -> Roles:
        return roles_of(self.layout.space, self.layout.names)

    def read_summed(self, ids: Rows, powers: Host) -> Leaves | None:
        """The host lists the steps that may be summed, and the device stops each sum where its episode ends."""
        layout = self.layout
        device = self.device
        reward = (layout.names.reward,)
        of_last = self._roles.of_last_step
        if not layout.devices.keys() >= {reward, *of_last, *self._roles.boundaries}:
            return None
        length = len(powers) - 1
        slots = self.index.slots_ahead(ids, length).reshape(-1)
        sent = device.from_numpy(slots)
        is_summed = self._is_summed(sent, length)
        counts = is_summed.sum(1)

        of_first = [path for path in layout.leaves if path not in of_last and path != reward]
        leaves = self._read_slots(of_first, slots[::length], sent[::length])
        before_firsts = device.from_numpy(np.arange(-1, len(slots) - 1, length))
        leaves |= self._read_slots(of_last, slots, sent, before_firsts + counts)
        leaves[reward] = self._sum(self.slots[reward].storage.read(sent), is_summed, powers[:-1])
        leaves["discount",] = device.take_rows(device.from_numpy(powers.astype(np.float32)), counts)
        return leaves

    def _is_summed(self, sent: Array, length: int) -> Array:
        """For rows of `length` slots: which belong to the first one's episode, and come after no other boundary."""
        device = self.device
        roles = self._roles
        ages = self.index.ages.read(sent).reshape(-1, length)
        is_summed = ages - ages[:, :1] == device.from_numpy(np.arange(length, dtype=np.int32))

        def is_set(path: KeyPath) -> Array:
            return device.astype(self.slots[path].storage.read(sent), bool)

        other_ends = [is_set(path) for path in roles.ends if path not in self.layout.names.flags]
        ends = any_of_each_row([*other_ends, *(~is_set(path) for path in roles.goes_on)])
        if ends is not None:
            marks = device.astype(ends, np.int32).reshape(-1, length)
            is_summed = is_summed & (marks.cumsum(1) == marks)  # No earlier step is marked.
        begins = any_of_each_row(map(is_set, roles.begins))
        if begins is not None:
            marks = device.astype(begins, np.int32).reshape(-1, length)
            is_summed = is_summed & (marks.cumsum(1) == marks[:, :1])  # No step after the first is marked, up to here.
        return is_summed

    def _sum(self, rewards: Array, is_summed: Array, powers: Host) -> Array:
        device = self.device
        space = self.layout.leaves[self.layout.names.reward,]
        dtype = space.dtype if is_float(space.dtype) else np.dtype(np.float32)
        wide = dtype if dtype.itemsize >= 4 else np.dtype(np.float32)
        totals = discounted_sums(device, rewards, is_summed, powers.astype(wide))
        return device.astype(totals, dtype).reshape((len(totals), *space.shape))
