"""The ReplayBuffer."""

import functools
import math
import operator
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self, TypeVar

import numpy as np

from uniframe_interface import ComputeBackend, DictSpace, Space, get_backend
from uniframe_interface.arrays import Host, KeyPath, Leaves, Tree, as_dict, map_tree, path_text, tree_leaves
from uniframe_interface.backends import backend_of, to_host

from ..batches import Batch, Episodes
from ..batches._plan import Finish, ReadPlan, Write
from ..common import Request, Rows, completely, map_shared, spans, uninterrupted
from ..files import PathLike, absolute
from ..samplers import Sampler, Sampling
from ..samplers._roles import warn_of_unused_boundaries
from ..samplers._sampling import check_ids
from ..samplers._sequences import WHOLE_EPISODE
from ..samplers._settings import advice_for, check_assignment
from ..samplers._tracing import check_change_is_not_traced, check_sampling_is_not_traced
from ..storages._first_row import space_of_first
from ..storages._spec import Choices, StorageSpec, as_specs
from ._contents import Contents, Insertion
from ._layout import Layout, choose_storages, with_matching_observations
from ._ledger import Ledger
from ._memory import Memory
from ._packer import Packer
from ._ring import Ring, RingSteps
from ._tables import NEXT_AGE

T = TypeVar("T")

_FIXED = ("capacity", "num_envs", "frame_stack")
_PENDING_BYTES, _PENDING_STEPS = 256 << 10, 1024
_NO_KEYS = DictSpace({})


def _positive(name: str, value: int) -> int:
    if operator.index(value) < 1:
        raise ValueError(f"{name} must be 1 or more, got {value}")
    return int(value)


class _SamplingSetting:
    """An attribute of a buffer that its Sampling holds."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, buffer: Any, owner: type | None = None) -> Any:
        if buffer is None:
            return self
        return vars(buffer)[self._name] if self._name in vars(buffer) else getattr(buffer._sampling, self._name)

    def __set__(self, buffer: Any, value: Any) -> None:
        is_made = "_sampling" in vars(buffer)
        if is_made:
            setattr(buffer._sampling, self._name, value)
        if not is_made or self._name in vars(buffer):  # A subclass has noted a value before making the buffer.
            vars(buffer)[self._name] = value


class ReplayBuffer(Batch):
    """The last `capacity` steps of all envs. As a Batch, its rows are ordered by env, then oldest first.

    `space` is that of a step as it is added; without it, the first step sets it. With `num_envs`, each argument of
    `add` has that leading axis. Samples are arrays of `backend` on `device`; an accelerator also holds the steps.
    `sampler`, `n_step` and `gamma` are as for `Sampling`. With `frame_stack`, single frames are added, and stacks read.
    `storage` is a name or a spec for the observations, or a dict of them by path. With `path`, tensors are
    memory-mapped files in a scratch directory there. `sampler`, `n_step` and `gamma` may be set between samples.
    """

    sampler: Any = _SamplingSetting()
    n_step: Any = _SamplingSetting()
    gamma: Any = _SamplingSetting()

    _unused = advice_for("seed", "device", "storage", "path")
    _is_made = False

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
        self._gives_jax = self.backend.name == "jax"
        self._is_made = True

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, _FIXED if self._is_made else (), self._unused)
        super().__setattr__(name, value)

    def _make_home(self, path: PathLike | None) -> tuple[Memory, Ring]:
        return Memory(None if path is None else absolute(path)), Ring(self.num_envs or 1)

    def _contents_for(
        self, space: Space, specs: dict[KeyPath, StorageSpec] | None = None, shares: bool | None = None
    ) -> Contents:
        if not isinstance(space, DictSpace) or not space.leaves:
            raise TypeError(f"a step is a dict with one or more keys, got {space!r:.60}")
        self._sampling._check_space(space, "index")
        if self._sampling.n_step is not None and ("reward",) not in space.leaves:
            raise ValueError(f"n_step needs the key 'reward'; there are {list(space)}")
        if self.frame_stack > 1 or not self._sampling.sampler._draws_single_steps:
            warn_of_unused_boundaries(space)
        is_placed = self._memory._directory is not None or self._memory.is_fixed
        is_on_host = is_placed or self.backend.is_on_host(self.backend.zeros((0,), "uint8"))
        specs = specs or choose_storages(space, self._storage)
        layout = Layout(space, specs, self.frame_stack, None if is_on_host else self.backend, shares)
        return Contents(layout, self.capacity, self._stream_count, self._memory)

    def _attach(self, contents: Contents) -> None:
        layout = contents.layout
        self._ring.contents = contents
        self.space = layout.shown_space()
        self._steps.attach(contents)
        step_bytes = max(1, layout.wire_bytes * (self.num_envs or 1))
        self._most_pending = max(1, min(_PENDING_STEPS, _PENDING_BYTES // step_bytes))
        self._packer = None if layout.columns else Packer(layout, self._leading)

    @property
    def nbytes(self) -> int:
        """About what the steps that are there take, in memory, on the device and in files, without priorities."""
        return self._ring.call(lambda: 0 if self._ring.contents is None else self._contents.bytes_of(len(self)))

    @property
    def nbytes_when_full(self) -> int:
        """What `nbytes` will be. It needs the space, and for encoded keys some steps to go by."""
        layout = self._contents.layout
        encoded = [path_text(path) for path in layout.columns if path not in layout.devices]
        if encoded and not len(self):
            warnings.warn(
                f"the size of {encoded} is not known before some steps are added; "
                "arrays are counted as if they were not encoded, and rows of varying size as empty",
                stacklevel=2,
            )
        return self._ring.call(self._contents.bytes_of, self.capacity)

    @property
    def _contents(self) -> Contents:
        if self._ring.contents is None:
            raise ValueError("the buffer has no keys yet; give it space=, or add a step first")
        return self._ring.contents

    def add(self, /, where: Any = None, **step: Any) -> None:
        """Copies one step of each env, or of those where `where` is true. A bad step is refused whole.

        `terminated`, `truncated` or `is_last` ends an episode. So does an `obs` that is not the last `next_obs`.
        """
        if self._gives_jax:
            check_change_is_not_traced("add")
        if where is None and self._packer is not None and (wire := self._packer.pack(step)) is not None:
            self._pending.append(wire)
            if len(self._pending) >= self._most_pending:
                self._ring.call(_nothing)
            return
        check_change_is_not_traced("add")
        self._ring.call(self._add_checking, where, step)

    def _add_checking(self, where: Any, step: Tree) -> None:
        streams = self._streams_where(where)
        contents = self._contents_like(step, len(self._leading))
        leaves = _flat(contents.layout.space.coerce(step, self._leading), len(self._leading))
        self._commit(contents, [(leaves, streams, None)])

    def extend(self, batch: Batch | Mapping[str, Any] | None = None, /, **steps: Any) -> None:
        """Adds many steps: the keys of `add` with a leading time axis, or a Batch, whose episodes stay apart."""
        if (batch is None) == (not steps) or not isinstance(batch, Batch | Mapping | None):
            raise TypeError("pass either a Batch, a mapping or keyword arguments")
        check_change_is_not_traced("extend")
        if isinstance(batch, Batch):
            self._ring.call(self._extend_with, batch)
        else:
            self._ring.call(self._extend_by_keys, steps if batch is None else as_dict(batch))

    def _extend_by_keys(self, steps: Tree) -> None:
        axes = 1 + len(self._leading)
        if self._ring.contents is None and is_empty_and_untyped(steps):
            return
        contents = self._contents_like(steps, axes)
        first = next(iter(contents.layout.space.split(steps).values()))
        if is_empty_and_untyped(steps):
            return
        leading = (len(first), *self._leading) if np.ndim(first) else None
        leaves = _flat(contents.layout.space.coerce(steps, leading), axes)
        streams = np.tile(self._streams_where(None), len(first))
        chunks = list(self._chunks(len(streams), contents))
        self._commit(contents, [({p: v[at] for p, v in leaves.items()}, streams[at], None) for at in chunks])

    def _chunks(self, count: int, contents: Contents) -> Iterator[slice]:
        size = min(self.capacity, len(next(spans(0, self.capacity, contents.layout.space, 8 << 20))))
        return (slice(start, min(start + size, count)) for start in range(0, count, size))

    def _extend_with(self, batch: Batch) -> None:
        if self._ring in batch._live:
            raise ValueError("a buffer cannot be extended with its own rows; read them first")
        if not len(batch):
            return
        contents = self._ring.contents or self._contents_for(batch.space)
        space, parts, streams = contents.layout.space, batch.episodes._parts, self._streams_where(None)

        def read(source: Batch, target: Space, at: slice) -> Leaves:
            return target.coerce(source.space.assemble(source._read_leaves(np.arange(at.start, at.stop))), None)

        read(batch, space, slice(0, 1))
        if cast := [path for path, leaf in batch.space.leaves.items() if leaf.dtype != space.leaves[path].dtype]:
            for at in self._chunks(len(batch), contents):  # So that a late refusal finds nothing added.
                read(batch.select(*cast), space.with_only(cast), at)
        chunks = list(self._chunks(len(batch), contents))

        def insertion(number: int) -> Insertion:
            if number:
                contents.settle()
            rows = np.arange(chunks[number].start, chunks[number].stop)
            episodes = parts.find(rows)
            leaves = read(batch, space, chunks[number])
            owners = streams[episodes % len(streams)]
            cuts = rows == parts.starts[episodes]
            return Insertion(contents.layout.wire(leaves), len(rows), len(rows), owners, cuts, contents.prepare(leaves))

        self._insert(contents, len(chunks), insertion, ending=streams[: len(parts)])

    def _contents_like(self, rows: Tree, axes: int) -> Contents:
        """The buffer's, or new ones that become so only if the rows are taken."""
        if self._ring.contents is not None:
            return self._ring.contents
        return self._contents_for(
            with_matching_observations(space_of_first(with_plain_dicts(rows), axes, self._storage))
        )

    def _streams_where(self, where: Any) -> Rows:
        if where is None:
            return self._ring.streams
        mask = to_host(where)
        if mask.dtype != bool or mask.shape != self._leading:
            raise ValueError(f"where is a boolean mask of shape {self._leading}, got {mask.dtype} {mask.shape}")
        return np.where(mask, self._ring.streams, -1)

    def _commit(self, contents: Contents, chunks: list[tuple[Leaves, Rows, Host | None]]) -> None:
        prepared = [contents.prepare(leaves) for leaves, _, _ in chunks]

        def insertion(number: int) -> Insertion:
            leaves, streams, cuts = chunks[number]
            return Insertion(contents.layout.wire(leaves), len(streams), len(streams), streams, cuts, prepared[number])

        self._insert(contents, len(chunks), insertion)

    def _insert(
        self, contents: Contents, count: int, insertion: Callable[[int], Insertion], ending: Rows | None = None
    ) -> None:
        """Stores `count` insertions, each made when its turn comes, and then ends the episodes of the streams `ending`.

        Once it has begun, it goes on to the end in spite of Ctrl-C. A second Ctrl-C stops it between two insertions.
        """
        is_first = self._ring.contents is None
        if not is_first:
            self._ring.commit_pending(contents)
        current = (0, insertion(0)) if count else None

        def store_the_rest() -> None:
            nonlocal current
            if is_first:
                self._attach(contents)
            while current is not None:
                number, rows = current
                completely(functools.partial(contents.store, rows))
                current = (number + 1, insertion(number + 1)) if number + 1 < count else None
            if ending is not None:
                contents.ledger.streams[ending, NEXT_AGE] = 0
            contents.settle()

        completely(store_the_rest)

    def end_episode(self, where: Any = None) -> None:
        """Makes each env's next step begin an episode, as after a reset that no flag announced."""
        check_change_is_not_traced("end_episode")
        self._ring.call(self._end_episode, where)

    def _end_episode(self, where: Any) -> None:
        streams = self._streams_where(where)
        if self._ring.contents is not None:
            self._contents.ledger.streams[streams[streams >= 0], NEXT_AGE] = 0

    def can_sample(self, count: int = 1) -> bool:
        """Whether there are `count` steps; or, for slices and episodes, one of them."""
        return self._sampling.can_sample(count)

    def sample(self, count: int) -> Tree:
        """The keys that were added, `index` (an id for each step, in numpy), and what the sampler adds."""
        check_sampling_is_not_traced()
        return self._sampling._sample(count, self._sampling._rng)

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Sets priorities from errors of any framework, one for each id or slice. Evicted steps are skipped."""
        self._sampling.update_priorities(index, errors)

    def update(self, index: Any, /, **values: Any) -> None:
        """Overwrites keys of the steps that a sample's `index` names. Evicted steps are skipped."""
        check_change_is_not_traced("update")
        self._ring.call(self._update, check_ids(index), values)

    def _update(self, ids: Rows, values: Tree) -> None:
        space, there = self._contents.layout.space, self._steps.ids
        if unknown := [name for name in values if name not in self.space.keys()]:  # type: ignore[attr-defined]
            raise KeyError(f"only keys that were added can be written, not {unknown}; there are {self.keys()}")
        if ids.size and not 0 <= ids.min() <= ids.max() < there.stop:
            raise IndexError(f"{ids[(ids < 0) | (ids >= there.stop)][0]} is no index that a sample gave")
        chosen = self.space.with_only([path for path in space.leaves if path[0] in values])
        leaves = _flat(chosen.coerce(values, ids.shape), ids.ndim)
        distinct, from_end = np.unique(ids.reshape(-1)[::-1], return_index=True)  # The last value wins.
        at = (ids.size - 1 - from_end)[distinct >= there.start]
        if len(at):
            self._contents.write(ids.reshape(-1)[at], {p: backend_of(v).take_rows(v, at) for p, v in leaves.items()})

    def clear(self) -> None:
        """Evicts every step. The keys stay, and no id is given twice."""
        if self._ring.contents is not None:
            self._ring.call(self._contents.clear)

    def save(self, path: PathLike) -> None:
        """Saves all that `load` needs to the directory `path`, whole or not at all. Again, only what has changed."""
        from ._saving import save

        self._write_files(save, self, absolute(path))

    def _write_files(self, function: Callable[..., T], *arguments: Any) -> T:
        """Holds the ring, on a thread where Ctrl-C can leave no file open or locked."""
        if self._ring.is_held_by_caller():  # A signal handler saves, and another thread would wait for ever.
            return function(*arguments)
        return uninterrupted(lambda: self._ring.call(function, *arguments))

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

        return self._write_files(reduce, self)

    def __len__(self) -> int:
        return self._ring.call(self._count_steps)

    def _count_steps(self) -> int:
        return len(self._steps.ids)

    def __getitem__(self, index: Any) -> Tree:
        return self._ring.call(super().__getitem__, index)

    def __setitem__(self, index: Any, values: Tree) -> None:
        self._ring.call(super().__setitem__, index, values)

    @property
    def episodes(self) -> Episodes:
        return self._ring.call(lambda: self._contents.ledger.episodes() if len(self) else Episodes([]))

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


def _nothing() -> None:
    """Holding the ring is all the work."""


def with_plain_dicts(tree: Tree) -> Tree:
    return map_tree(lambda value: value, tree)


def is_empty_and_untyped(steps: Tree) -> bool:
    """Whether there are no steps, in a form such as `[]` that says nothing of their shapes and dtypes."""
    return all(
        (isinstance(value, list) and not value)
        or (isinstance(value, np.ndarray) and value.shape == (0,) and value.dtype == float)
        for value in tree_leaves(steps)
    )


def _flat(leaves: Leaves, axes: int) -> Leaves:
    """With one leading axis in place of `axes`."""
    return {path: value.reshape((math.prod(value.shape[:axes]), *value.shape[axes:])) for path, value in leaves.items()}
