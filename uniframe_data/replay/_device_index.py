"""The index of steps that lie on a device, which the host keeps without waiting for their flags."""

from typing import NamedTuple

import numpy as np

from uniframe_interface import ComputeBackend
from uniframe_interface.arrays import Array, Host
from uniframe_interface.backends import Fetch

from ..batches import Episodes
from ..common import Rows, completely
from ..storages import TensorStorage
from ._index import StepIndex, kernels
from ._memory import Memory
from ._tables import AGE, NEXT_AGE, STREAM


class _Report(NamedTuple):
    """What the device is sending: the ages of the steps `ids`, and then the age of each stream's next step."""

    ids: range
    fetch: Fetch


class DeviceIndex(StepIndex):
    """A StepIndex whose episodes are worked out on a device, where the flags and the observations are.

    Ids, slots and streams depend on no value, so the host has them at once. The device has the true `ages` and
    `next_ages`, and reports them as it gets through its work. Until then the host guesses that each episode goes on.
    An answer that involves no step from the id `confirmed` on is true. For any other, the host waits for the report.
    """

    def __init__(
        self, capacity: int, streams: int, depth: int, frame_stack: int, memory: Memory, device: ComputeBackend
    ) -> None:
        super().__init__(capacity, streams, depth, 0, memory)
        self.device = device
        self.ages = TensorStorage(device.zeros((capacity,), np.int32))
        self.next_ages = device.zeros((streams,), np.int32)
        self.confirmed = 0
        self._frame_stack = frame_stack
        self._report: _Report | None = None
        self._in_turn_from = 0
        self._last_looked_at = 0

    def ages_on_device(self, ids: Rows) -> Array:
        return self.ages.read(ids.reshape(-1) % self.capacity).reshape(ids.shape)

    def keep_in_touch(self) -> None:
        """Takes in a report that has arrived, and asks for the next. It never waits."""
        if self._report is not None and self._report.fetch.has_arrived():
            self._take_report(self._report)
        if self._report is None and self.confirmed < self.next_id:
            self._ask_for_report()

    def _ask_for_report(self) -> _Report:
        ids = range(max(self.confirmed, self.ids.start), self.next_id)
        ages = self.ages_on_device(np.arange(ids.start, ids.stop))
        self._report = _Report(ids, self.device.start_fetch(self.device.concatenate([ages, self.next_ages])))
        return self._report

    def _take_report(self, report: _Report) -> None:
        """It may be repeated."""
        ids = report.ids
        if ids.stop >= self.ids.start:  # Otherwise later steps have been evicted too, and it says nothing of today's.
            ages, next_ages = np.split(report.fetch.wait().astype(np.int64), [len(ids)])
            tables = self.head, self.streams, self.steps, self.order, self.refs, self.tails, self.uses, self.free
            kernels().confirm(ids.start, ages, next_ages, self._frame_stack, *tables)
        self.confirmed = ids.stop
        self._report = None

    def wait_for_report(self) -> None:
        """Waits for the report that is on its way, or else for a new one."""
        self._take_report(self._report or self._ask_for_report())

    def _confirm_up_to(self, ids: Rows) -> bool:
        """Makes sure that these steps are known, and says whether they were so before."""
        newest = ids.max(initial=-1)
        was_known = bool(newest < self.confirmed)
        while newest >= self.confirmed:
            self.wait_for_report()
        return was_known

    def catch_up(self) -> None:
        self._confirm_up_to(np.array([self.next_id - 1]))

    def slots_ahead(self, ids: Rows, length: int) -> Rows:
        """A row for each id: its slot, and those of the steps that may follow it in its episode. It never waits.

        A row may go on into the next episode. If it has run out of steps, it is filled with slots that it has already.
        """
        if not self._streams_take_turns():
            offsets = np.minimum(np.arange(length), super().ahead(ids, length - 1)[0][:, None])
            return self.shift(ids, offsets) % self.capacity
        own = ids % self.capacity
        slots = np.empty((len(ids), length), np.int64)
        for offset in range(length):
            distance = offset * len(self.streams)
            later = own + distance * (ids < self.next_id - distance)
            slots[:, offset] = later - self.capacity * (later >= self.capacity)
        return slots

    def _streams_take_turns(self) -> bool:
        """Whether they do in all the steps that are there. Then no table is needed to find a stream's next step."""
        ids = self.ids
        start = max(self._last_looked_at, ids.start)
        streams = self.steps[np.arange(start, ids.stop) % self.capacity, STREAM]
        out_of_turn = np.flatnonzero((np.diff(streams) - 1) % len(self.streams))
        if len(out_of_turn):
            self._in_turn_from = start + int(out_of_turn[-1]) + 1
        self._last_looked_at = ids.stop - 1
        return self._in_turn_from <= ids.start

    def ahead(self, ids: Rows, limit: int, crosses: bool = False) -> tuple[Rows, Host]:
        counts, may_grow = super().ahead(ids, limit, crosses)
        if crosses or self.confirmed == self.next_id or self._confirm_up_to(self.shift(ids, counts[:, None])):
            return counts, may_grow
        return super().ahead(ids, limit)

    def behind(self, ids: Rows) -> Rows:
        self._confirm_up_to(ids)
        return super().behind(ids)

    def is_first(self, ids: Rows) -> Host:
        self._confirm_up_to(ids)
        return super().is_first(ids)

    def slices(self, fractions: Host, count: int, length: int, crosses: bool) -> Rows | None:
        # A slice that does not fit by the guess never will, so the same fractions lead to the same slices in the end.
        while True:
            ids = super().slices(fractions, count, length, crosses)
            if ids is None or crosses or self._confirm_up_to(ids):
                return ids

    def episodes(self) -> Episodes:
        self.catch_up()
        return super().episodes()

    def end_episodes(self, streams: Rows) -> None:
        goes_on = np.ones(len(self.streams), np.int32)
        goes_on[streams] = 0
        next_ages = self.next_ages * self.device.from_numpy(goes_on)

        def end() -> None:
            self.next_ages = next_ages
            StepIndex.end_episodes(self, streams)

        completely(end)

    def rebuild(self) -> None:
        """The host's tables are true here, as they are after loading or clearing, and the device takes them over."""
        super().rebuild()
        self._report = None
        self.confirmed = self.next_id
        self.next_ages = self.device.from_numpy(self.streams[:, NEXT_AGE].astype(np.int32))
        for slots in self._live_slots():
            self.ages.write(slots, self.steps[slots, AGE].astype(np.int32))
