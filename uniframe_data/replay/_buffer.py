"""The ReplayBuffer."""

import math
import operator
import weakref
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from uniframe_interface import ComputeBackend, DictSpace, Space, get_backend
from uniframe_interface._dtypes import Host
from uniframe_interface._trees import KeyPath, Leaves, Tree
from uniframe_interface.backends._lookup import backend_of, to_host

from .._rows import Request, Rows, map_shared, spans
from ..batches import Batch, Episodes
from ..batches._plan import Finish, ReadPlan, Write
from ..files._source import PathLike, absolute
from ..samplers import Sampler, Sampling
from ..samplers._sampling import check_ids
from ..samplers._sequences import WHOLE_EPISODE
from ..storages._first_row import space_of_first
from ..storages._spec import Choices, StorageSpec, as_specs
from ._contents import Contents
from ._layout import Layout, choose_storages, with_matching_observations
from ._ledger import Ledger
from ._memory import Memory
from ._packer import Packer
from ._ring import Ring, RingSteps
from ._tables import NEXT_AGE

_PENDING_BYTES, _PENDING_STEPS = 256 << 10, 1024
_NO_KEYS = DictSpace({})


def _positive(name: str, value: int) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{name} must be 1 or more, got {value}")
    return int(value)


class ReplayBuffer(Batch):
    """The last `capacity` steps of all envs. As a Batch, its rows are ordered by env, then oldest first.

    `space` is that of a step as it is added; without it, the first step sets it. With `num_envs`, each argument of
    `add` has that leading axis. Samples are arrays of `backend` on `device`; an accelerator also holds the steps.
    `sampler`, `n_step` and `gamma` are as for `Sampling`. With `frame_stack`, single frames are added, and stacks read.
    `storage` is a name or a spec for the observations, or a dict of them by path. With `path`, tensors are
    memory-mapped files in a scratch directory there.
    """

    def __init__(
        self,
        capacity: int,
        num_envs: int | None = None,
        space: Space | None = None,
        backend: str | ComputeBackend = "numpy",
        device: Any = None,
        seed: int | None = None,
        sampler: Sampler | None = None,
        n_step: int | None = None,
        gamma: float = 0.99,
        frame_stack: int = 1,
        storage: Choices = None,
        path: PathLike | None = None,
    ) -> None:
        self.capacity, self.frame_stack = _positive("capacity", capacity), _positive("frame_stack", frame_stack)
        self.num_envs = None if num_envs is None else _positive("num_envs", num_envs)
        if self.capacity < (self.num_envs or 1):
            raise ValueError(f"a capacity of {capacity} does not hold one step of each of {num_envs} envs")
        self.backend, self.space, self.metadata = get_backend(backend, device), _NO_KEYS, {}
        as_specs(storage)
        self._storage, self._leading = storage, () if self.num_envs is None else (self.num_envs,)
        self._stream_count = self.num_envs or 1
        self._memory, self._ring = self._make_home(path)
        self._memory.check_room(self.capacity * Ledger.step_bytes(1, 0), 0)
        self._live, self._pending = (self._ring,), self._ring.pending
        # The samplers refer to the buffer weakly, so that its memory is given back as soon as it is dropped.
        self._steps = RingSteps(weakref.proxy(self), self.capacity, self.frame_stack)
        self._sampling = Sampling(self._steps.batch, sampler, seed, n_step=n_step, gamma=gamma)
        self._packer: Packer | None = None
        self._saves: dict[str, tuple[int, int]] = {}
        if space is not None:
            self._attach(self._contents_for(space))

    def _make_home(self, path: PathLike | None) -> tuple[Memory, Ring]:
        return Memory(None if path is None else absolute(path)), Ring(self.num_envs or 1)

    def _contents_for(
        self, space: Space, specs: dict[KeyPath, StorageSpec] | None = None, shares: bool | None = None
    ) -> Contents:
        if not isinstance(space, DictSpace) or not space._leaves:
            raise TypeError(f"a step is a dict with one or more keys, got {space!r:.60}")
        self._sampling._check_space(space, "index")
        if self._sampling.n_step is not None and ("reward",) not in space._leaves:
            raise ValueError(f"n_step needs the key 'reward'; there are {list(space)}")
        is_placed = self._memory._directory is not None or self._memory.is_fixed
        is_on_host = is_placed or self.backend._is_on_host(self.backend.zeros((0,), "uint8"))
        specs = specs or choose_storages(space, self._storage)
        layout = Layout(space, specs, self.frame_stack, None if is_on_host else self.backend, shares)
        return Contents(layout, self.capacity, self._stream_count, self._memory)

    def _attach(self, contents: Contents) -> None:
        layout = contents.layout
        self._ring.contents, self.space = contents, layout.shown_space()
        self._steps.attach(contents)
        step_bytes = max(1, layout.wire_bytes * (self.num_envs or 1))
        self._most_pending = max(1, min(_PENDING_STEPS, _PENDING_BYTES // step_bytes))
        self._packer = None if layout.columns else Packer(layout, self._leading)

    @property
    def sampler(self) -> Any:
        return self._sampling.sampler

    @property
    def nbytes(self) -> int:
        """About what the steps that are there take, in memory, on the device and in files, without priorities."""
        with self._ring:
            return 0 if self._ring.contents is None else self._ring.contents.bytes_of(len(self))

    @property
    def nbytes_when_full(self) -> int:
        """What `nbytes` will be. It needs the space, and for encoded keys some steps to go by."""
        with self._ring:
            return self._contents.bytes_of(self.capacity)

    @property
    def _contents(self) -> Contents:
        if self._ring.contents is None:
            raise ValueError("the buffer has no keys yet; give it space=, or add a step first")
        return self._ring.contents

    def add(self, /, where: Any = None, **step: Any) -> None:
        """Copies one step of each env, or of those where `where` is true. A bad step is refused whole.

        `terminated`, `truncated` or `is_last` ends an episode. So does an `obs` that is not the last `next_obs`.
        """
        if where is None and self._packer is not None and (wire := self._packer.pack(step)) is not None:
            self._pending.append(wire)
            if len(self._pending) >= self._most_pending:
                with self._ring:
                    return
            return
        with self._ring:
            streams = self._streams_where(where)
            contents = self._contents_like(step, len(self._leading))
            leaves = _flat(contents.layout.space._coerce(step, self._leading), len(self._leading))
            self._commit(contents, [(leaves, streams, None)])

    def extend(self, batch: Batch | None = None, /, **steps: Any) -> None:
        """Adds many steps: the keys of `add` with a leading time axis, or a Batch, whose episodes stay apart."""
        if (batch is None) == (not steps) or not isinstance(batch, Batch | None):
            raise TypeError("pass either a Batch or keyword arguments")
        with self._ring:
            if batch is not None:
                return self._extend_with(batch)
            contents, axes = self._contents_like(steps, 1 + len(self._leading)), 1 + len(self._leading)
            first = next(iter(contents.layout.space._split(steps).values()))
            leading = (len(first), *self._leading) if np.ndim(first) else None
            leaves = _flat(contents.layout.space._coerce(steps, leading), axes)
            streams = np.tile(self._streams_where(None), len(first))
            chunks = list(self._chunks(len(streams), contents))
            self._commit(contents, [({p: v[at] for p, v in leaves.items()}, streams[at], None) for at in chunks])

    def _chunks(self, count: int, contents: Contents) -> Iterator[slice]:
        size = min(self.capacity, len(next(spans(0, self.capacity, contents.layout.space, 8 << 20))))
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def _extend_with(self, batch: Batch) -> None:
        if self._ring in batch._live:
            raise ValueError("a buffer cannot be extended with its own rows; read them first")
        contents = self._ring.contents or self._contents_for(batch.space)
        space, parts, streams = contents.layout.space, batch.episodes._parts, self._streams_where(None)

        def read(source: Batch, target: Space, at: slice) -> Leaves:
            return target._coerce(source.space._assemble(source._read_leaves(np.arange(at.start, at.stop))), None)

        if len(batch):
            read(batch, space, slice(0, 1))
        if cast := [path for path, leaf in batch.space._leaves.items() if leaf.dtype != space._leaves[path].dtype]:
            for at in self._chunks(len(batch), contents):  # So that a late refusal finds nothing added.
                read(batch.select(*cast), space._keep(cast), at)
        for at in self._chunks(len(batch), contents):
            episodes = parts.find(rows := np.arange(at.start, at.stop))
            cuts = rows == parts.starts[episodes]
            self._commit(contents, [(read(batch, space, at), streams[episodes % len(streams)], cuts)])
        contents.ledger.streams[streams[: len(parts)], NEXT_AGE] = 0

    def _contents_like(self, rows: Tree, axes: int) -> Contents:
        """The buffer's, or new ones that become so only if the rows are taken."""
        if self._ring.contents is not None:
            return self._ring.contents
        return self._contents_for(with_matching_observations(space_of_first(rows, axes, self._storage)))

    def _streams_where(self, where: Any) -> Rows:
        if where is None:
            return self._ring.streams
        mask = to_host(where)
        if mask.dtype != bool or mask.shape != self._leading:
            raise ValueError(f"where is a boolean mask of shape {self._leading}, got {mask.dtype} {mask.shape}")
        return np.where(mask, self._ring.streams, -1)

    def _commit(self, contents: Contents, chunks: list[tuple[Leaves, Rows, Host | None]]) -> None:
        prepared = [contents.prepare(leaves) for leaves, _, _ in chunks]
        if self._ring.contents is None:
            self._attach(contents)
        self._ring.commit_pending(contents)
        for (leaves, streams, cuts), items in zip(chunks, prepared, strict=True):
            contents.commit(contents.layout.wire(leaves), len(streams), len(streams), streams, cuts, items)
        contents.settle()

    def end_episode(self, where: Any = None) -> None:
        """Makes each env's next step begin an episode, as after a reset that no flag announced."""
        with self._ring:
            streams = self._streams_where(where)
            if self._ring.contents is not None:
                self._contents.ledger.streams[streams[streams >= 0], NEXT_AGE] = 0

    def can_sample(self, count: int = 1) -> bool:
        """Whether there are `count` steps; or, for slices and episodes, one of them."""
        return self._sampling.can_sample(count)

    def sample(self, count: int) -> Tree:
        """The keys that were added, `index` (an id for each step, in numpy), and what the sampler adds."""
        return self._sampling._sample(count, self._sampling._rng)

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Sets priorities from errors of any framework, one for each id or slice. Evicted steps are skipped."""
        self._sampling.update_priorities(index, errors)

    def update(self, index: Any, /, **values: Any) -> None:
        """Overwrites keys of the steps that a sample's `index` names. Evicted steps are skipped."""
        ids = check_ids(index)
        with self._ring:
            space, there = self._contents.layout.space, self._steps.ids
            if unknown := [name for name in values if name not in self.space.keys()]:  # type: ignore[attr-defined]
                raise KeyError(f"only keys that were added can be written, not {unknown}; there are {self.keys()}")
            if ids.size and not 0 <= ids.min() <= ids.max() < there.stop:
                raise IndexError(f"{ids[(ids < 0) | (ids >= there.stop)][0]} is no index that a sample gave")
            chosen = self.space._keep([path for path in space._leaves if path[0] in values])
            leaves = _flat(chosen._coerce(values, ids.shape), ids.ndim)
            distinct, from_end = np.unique(ids.reshape(-1)[::-1], return_index=True)  # The last value wins.
            if len(at := (ids.size - 1 - from_end)[distinct >= there.start]):
                self._contents.write(ids.reshape(-1)[at], {p: backend_of(v)._take(v, at) for p, v in leaves.items()})

    def clear(self) -> None:
        """Evicts every step. The keys stay, and no id is given twice."""
        with self._ring:
            if self._ring.contents is not None:
                self._contents.clear()

    def save(self, path: PathLike) -> None:
        """Saves all that `load` needs to the directory `path`, whole or not at all. Again, only what has changed."""
        from ._saving import save

        with self._ring:
            save(self, absolute(path))

    @classmethod
    def load(
        cls,
        source: PathLike,
        backend: str | ComputeBackend | None = None,
        device: Any = None,
        *,
        sampler: Sampler | None = None,
        path: PathLike | None = None,
        allow_pickle: bool = False,
    ) -> Self:
        """The buffer as it was saved, so that it samples what that one would have, by default in the same backend.

        A sampler that holds code of yours is not saved: pass it again. `path` is as for a new buffer.
        """
        from ._loading import load

        return load(cls, absolute(source), backend, device, sampler, path, allow_pickle)

    @classmethod
    def _new_for_loading(cls, manifest: dict[str, Any], **options: Any) -> Self:
        buffer = cls(manifest["capacity"], manifest["num_envs"], **options)
        buffer._stream_count = manifest["streams"]
        return buffer

    def __reduce__(self) -> tuple[Any, ...]:
        from ._loading import reduce

        with self._ring:
            return reduce(self)

    def __len__(self) -> int:
        with self._ring:
            return len(self._steps.ids)

    @property
    def episodes(self) -> Episodes:
        with self._ring:
            return self._contents.ledger.episodes() if len(self) else Episodes([])

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        return lambda: self._contents.read(map_shared(self._pin, request)) if request else {}

    def _bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        ids = self._pin(rows)
        return rows - self._steps.behind(ids), rows + self._steps.ahead(ids, WHOLE_EPISODE)[0]

    def _pin(self, rows: Rows) -> Rows:
        return self._contents.ledger.ids_of_rows(rows)

    def _unpin(self, pins: Rows) -> Rows:
        if len(pins) and pins.min() < self._steps.ids.start:
            raise IndexError("a step of the subset has been evicted from the buffer")
        return self._contents.ledger.rows_of_ids(pins)

    def _route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        return [Write(self, self._pin(rows), leaves)]

    def _can_overwrite(self, path: KeyPath) -> bool:
        return path not in self._contents.layout.shared

    def _write_leaves(self, ids: Rows, leaves: Leaves) -> None:
        self._contents.write(ids, leaves)


def _flat(leaves: Leaves, axes: int) -> Leaves:
    """With one leading axis in place of `axes`."""
    return {path: value.reshape((math.prod(value.shape[:axes]), *value.shape[axes:])) for path, value in leaves.items()}
