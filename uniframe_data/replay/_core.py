"""The core of every replay buffer: what adding, updating and evicting steps mean, wherever the steps lie."""

import functools
from collections.abc import Callable, Collection
from typing import Any, Protocol

import numpy as np

from uniframe_interface import ComputeBackend, DictSpace, Space
from uniframe_interface.arrays import Host, KeyPath, Leaves, Tree
from uniframe_interface.backends import backend_of, to_host

from ..batches import Batch, node_of, read_leaves
from ..common import KeyNames, Rows, completely, rows_within
from ..samplers import SampleReader, warn_of_unused_boundaries, without_padding
from ..storages import Choices, StorageSpec
from ._arguments import flatten_leading, infer_step_space, is_empty_and_untyped
from ._device_store import DeviceStore
from ._holder import Holder
from ._index import StepIndex, index_bytes_per_step
from ._layout import Layout, Sharing, choose_storages
from ._memory import Memory
from ._packer import Packer
from ._store import Insertion, StepStore

_PENDING_BYTES = 256 << 10
_PENDING_STEPS = 1024
_MOST_PACKED_BYTES = 256 << 10  # A larger step is quicker to store from where it lies.
_CHUNK_BYTES = 8 << 20


class Front(Protocol):
    """What a core uses of the buffer that users see. The core sets its `space` once the keys are known."""

    capacity: int
    num_envs: int | None
    frame_stack: int
    backend: ComputeBackend
    space: Space
    metadata: dict[str, Any]
    sample_reader: SampleReader


class ReplayCore(Holder):
    """A ring of steps in `memory`. Every method but `call` needs the core to be held, which `call` does.

    A quick `add` needs no lock: it appends a step's payload to `pending`, and whoever holds the core next commits it.
    `front` is a weak proxy, so that the memory is given back as soon as the buffer is dropped.
    """

    def __init__(self, front: Front, storage: Choices, memory: Memory, writers: int = 1) -> None:
        super().__init__()
        envs = front.num_envs or 1
        self.front = front
        self.capacity = front.capacity
        self.names = KeyNames.in_metadata(front.metadata)
        self.storage = storage
        self.memory = memory
        self.leading = () if front.num_envs is None else (envs,)  # The axes that an argument of `add` begins with.
        self.stream_count = envs * writers  # It may be raised until the keys are known.
        self.own_streams: Rows = np.arange(envs)  # The stream of each env of this process.
        self.store: StepStore | None = None
        self.packer: Packer | None = None  # Only if every leaf is a plain array on the host.
        self._large_packer: Packer | None = None  # In its place, if a step is too large to be packed.
        self.pending: list[Any] = []  # Payloads. The first may be an Insertion, which an interrupt has cut short.
        self.most_pending = 1
        self._last_updated: tuple[tuple[str, ...], Space] | None = None
        self.saves: dict[str, tuple[int, int]] = {}  # For each save that it made: the store's clock, and the next id.
        memory.check_room(self.capacity * index_bytes_per_step(1, 0), 0)

    def _take(self) -> None:
        self.thread_lock.acquire()
        store = self.store
        if store is None:
            return
        if self.pending:
            self._commit_pending(store)
        else:
            store.memory.check_unchanged()

    def _commit_pending(self, store: StepStore) -> None:
        """The steps stay in `pending` until they are stored, so the next call finishes an interrupted one."""
        pending = self.pending
        if pending and isinstance(pending[0], Insertion):
            self._store_first(store)
        count = len(pending)
        if count:
            envs = len(self.own_streams)
            pending[:count] = [Insertion(b"".join(pending[:count]), envs, count * envs, self.own_streams)]
            self._store_first(store)

    def _store_first(self, store: StepStore) -> None:
        try:
            store.insert(self.pending[0])
        except (MemoryError, OSError):
            if self.pending[0].can_be_dropped:  # Trying for ever would keep the caller from saving what is there.
                del self.pending[0]
            raise
        del self.pending[0]

    def known_store(self) -> StepStore:
        if self.store is None:
            raise ValueError("the buffer has no keys yet; give it space=, or add a step first")
        return self.store

    @property
    def index(self) -> StepIndex:
        return self.known_store().index

    @property
    def ids(self) -> range:
        """Those of the steps that are there."""
        return range(0) if self.store is None else self.store.index.ids

    def count_steps(self) -> int:
        return len(self.ids)

    def new_store(
        self,
        space: Space,
        specs: dict[KeyPath, StorageSpec] | None = None,
        shares: Sharing = None,
        in_segments: Collection[KeyPath] = (),
    ) -> StepStore:
        """An empty store for steps of `space`. The other arguments overrule its choices, for a save or a copy."""
        if not isinstance(space, DictSpace) or not space.leaves:
            raise TypeError(f"a step is a dict with one or more keys, got {space!r:.60}")
        front = self.front
        front.sample_reader.check_space(space, "index")
        if front.frame_stack > 1 or not front.sample_reader.sampler.draws_single_steps:
            warn_of_unused_boundaries(space, self.names)
        is_placed = self.memory.directory is not None or self.memory.is_fixed
        is_on_host = is_placed or front.backend.is_on_host(front.backend.zeros((0,), "uint8"))
        specs = specs or choose_storages(space, self.storage, self.names)
        layout = Layout(space, specs, front.frame_stack, None if is_on_host else front.backend, self.names, shares)
        kind = StepStore if layout.sole_device is None else DeviceStore
        return kind(layout, self.capacity, self.stream_count, self.memory, in_segments)

    def attach(self, store: StepStore) -> None:
        """Makes `store` the buffer's own, which fixes its keys."""
        layout = store.layout
        self.store = store
        self.front.space = layout.shown_space()
        step_bytes = max(1, layout.payload_bytes * len(self.own_streams))
        self.most_pending = max(1, min(_PENDING_STEPS, _PENDING_BYTES // step_bytes))
        packer = None if layout.in_own_storage else Packer(layout, self.leading)
        self.packer, self._large_packer = (None, packer) if step_bytes > _MOST_PACKED_BYTES else (packer, None)

    def _store_for(self, rows: Tree, axes: int) -> StepStore:
        """The buffer's store, or a new one that becomes so only if the rows are taken."""
        return self.store or self.new_store(infer_step_space(rows, axes, self.storage, self.names))

    def streams_where(self, where: Any) -> Rows:
        """The stream of each env, or -1 for those that the mask `where` leaves out."""
        if where is None:
            return self.own_streams
        mask = to_host(where)
        if mask.dtype != bool or mask.shape != self.leading:
            raise ValueError(f"where is a boolean mask of shape {self.leading}, got {mask.dtype} {mask.shape}")
        return np.where(mask, self.own_streams, -1)

    def add(self, where: Any, step: Tree) -> None:
        """The way of every step that is not packed. It says what is wrong with a bad one."""
        streams = self.streams_where(where)
        arrays = None if self._large_packer is None else self._large_packer.plain_arrays(step)
        if arrays is not None:
            store = self.known_store()
            rows = Insertion(store.layout.columns_of(arrays), len(streams), len(streams), streams)
            return self._insert(store, 1, lambda _: rows)
        axes = len(self.leading)
        store = self._store_for(step, axes)
        leaves = flatten_leading(store.layout.space.coerce(step, self.leading), axes)
        items = store.prepare(leaves)
        self._insert(store, 1, lambda _: store.insertion(leaves, streams, None, items))

    def extend(self, steps: Tree) -> None:
        """Adds steps that have a leading time axis."""
        axes = 1 + len(self.leading)
        if self.store is None and is_empty_and_untyped(steps):
            return
        store = self._store_for(steps, axes)
        first = next(iter(store.layout.space.split(steps).values()))
        if is_empty_and_untyped(steps):
            return
        leading = (len(first), *self.leading) if np.ndim(first) else None
        leaves = flatten_leading(store.layout.space.coerce(steps, leading), axes)
        self.insert(store, leaves, np.tile(self.streams_where(None), len(first)))

    def insert(self, store: StepStore, leaves: Leaves, streams: Rows, cuts: Host | None = None) -> None:
        """Adds checked rows, each to its stream, or refuses all. A row begins an episode where `cuts` is true."""
        chunks = self._chunks(len(streams), store)
        parts = [{path: values[at] for path, values in leaves.items()} for at in chunks]
        prepared = [store.prepare(part) for part in parts]

        def insertion(number: int) -> Insertion:
            at = chunks[number]
            return store.insertion(
                parts[number], streams[at], None if cuts is None else cuts[at].copy(), prepared[number]
            )

        self._insert(store, len(chunks), insertion)

    def _chunks(self, count: int, store: StepStore) -> list[slice]:
        size = min(self.capacity, rows_within(_CHUNK_BYTES, store.layout.space))
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def extend_with(self, batch: Batch) -> None:
        """Adds the episodes of a Batch, dealing them out to the envs."""
        if self in node_of(batch).live:
            raise ValueError("a buffer cannot be extended with its own rows; read them first")
        if not len(batch):
            return
        store = self.store or self.new_store(batch.space)
        space = store.layout.space
        parts = batch.episodes.parts
        streams = self.streams_where(None)
        chunks = self._chunks(len(batch), store)

        def read(source: Batch, target: Space, at: slice) -> Leaves:
            return target.coerce(source.space.assemble(read_leaves(source, np.arange(at.start, at.stop))), None)

        read(batch, space, slice(0, 1))
        cast = [path for path, leaf in batch.space.leaves.items() if leaf.dtype != space.leaves[path].dtype]
        for at in chunks if cast else ():  # So that a late refusal finds nothing added.
            read(batch.select(*cast), space.with_only(cast), at)

        def insertion(number: int) -> Insertion:
            if number:
                store.settle()
            rows = np.arange(chunks[number].start, chunks[number].stop)
            episodes = parts.find(rows)
            leaves = read(batch, space, chunks[number])
            cuts = rows == parts.starts[episodes]
            return store.insertion(leaves, streams[episodes % len(streams)], cuts, store.prepare(leaves))

        self._insert(store, len(chunks), insertion, ending=streams[: len(parts)])

    def _insert(
        self, store: StepStore, count: int, insertion: Callable[[int], Insertion], ending: Rows | None = None
    ) -> None:
        """Stores `count` insertions, each made when its turn comes, and then ends the episodes of the streams `ending`.

        Once it has begun, it goes on to the end in spite of Ctrl-C. A second Ctrl-C stops it between two insertions.
        """
        is_first = self.store is None
        if not is_first:
            self._commit_pending(store)
        current = (0, insertion(0)) if count else None

        def store_the_rest() -> None:
            nonlocal current
            if is_first:
                self.attach(store)
            while current is not None:
                number, rows = current
                completely(functools.partial(self.store_rows, store, rows))
                current = (number + 1, insertion(number + 1)) if number + 1 < count else None
            if ending is not None:
                store.index.end_episodes(ending)
            store.settle()

        completely(store_the_rest)

    def store_rows(self, store: StepStore, rows: Insertion) -> None:
        if rows.can_be_dropped:
            store.insert(rows)
        else:
            self.pending[:] = [rows]
            self._store_first(store)

    def end_episodes(self, where: Any) -> None:
        streams = self.streams_where(where)
        if self.store is not None:
            self.store.index.end_episodes(streams[streams >= 0])

    def update(self, ids: Rows, values: Tree) -> None:
        """Overwrites keys of the steps with these ids, of any shape. Those that have been evicted are skipped."""
        store = self.known_store()
        chosen = self._updated_space(tuple(values))
        there = self.ids
        if ids.size and not 0 <= ids.min() <= ids.max() < there.stop:
            raise IndexError(f"{ids[(ids < 0) | (ids >= there.stop)][0]} is no index that a sample gave")
        leaves = flatten_leading(chosen.coerce(values, ids.shape), ids.ndim)
        is_real = without_padding(ids)
        ids = ids.reshape(-1) if is_real is None else np.where(is_real, ids.reshape(-1), -1)
        if all(path in store.layout.in_record and path not in self.names.flags for path in leaves):
            slots = np.where(ids >= there.start, ids % self.capacity, -1)
            completely(functools.partial(store.write_packed, slots, leaves))
            return
        distinct, from_end = np.unique(ids[::-1], return_index=True)  # The last value wins.
        at = (ids.size - 1 - from_end)[distinct >= there.start]
        if len(at):
            leaves = {path: backend_of(value).take_rows(value, at) for path, value in leaves.items()}
            store.prepare_write(ids[at], leaves)()

    def _updated_space(self, keys: tuple[str, ...]) -> Space:
        """The space of these keys alone. The last is kept, since a learner writes the same keys at every step."""
        if self._last_updated is None or self._last_updated[0] != keys:
            names = list(self.known_store().layout.space)
            unknown = [name for name in keys if name not in names]
            if unknown:
                raise KeyError(f"only keys that were added can be written, not {unknown}; there are {names}")
            shown = self.front.space
            self._last_updated = keys, shown.with_only([path for path in shown.leaves if path[0] in keys])
        return self._last_updated[1]

    def clear(self) -> None:
        if self.store is not None:
            self.store.clear()
