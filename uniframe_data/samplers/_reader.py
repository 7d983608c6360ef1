"""A sampler at work on one Batch: it draws ids, and reads their steps."""

import copy
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import Host, Leaves, Tree
from uniframe_interface.backends import to_host

from ..batches import SAMPLE_ROWS, Batch, BufferNode, below_views, blank_out
from ..common import KeyNames, Lock, Rows, completely
from ._base import Sampler, State, draw_with, give_priorities
from ._draw import Draw, NothingToSample
from ._holding import call_holding
from ._mixture import MixtureSampler
from ._n_step import NStep
from ._roles import warn_of_unclear_keys
from ._saving import restored_state, saved_state
from ._sequences import SliceSampler
from ._timeline import Timeline, TimelineInTurn, TimelineThroughViews
from ._tracing import check_change_is_not_traced
from ._uniform import UniformSampler
from ._wrapper import layers_of, takes_priorities

T = TypeVar("T")
# For a source, its share of a sample and the rows that follow a drawn step in it: what gives the next steps to draw.
StepsOf: TypeAlias = Callable[[Batch, float, int], Callable[[int], Rows]]


def check_ids(index: Any) -> Rows:
    """The `index` of a sample, from any framework, as int64."""
    ids = to_host(index)
    if ids.dtype.kind not in "iu" and ids.size:
        raise TypeError(f"an index is made of the integers that a sample gave, not {index!r:.60}")
    return ids.astype(np.int64, copy=False)


def check_added_keys(space: Space, added: Iterable[str]) -> None:
    if not isinstance(space, DictSpace):
        raise TypeError("only rows that are dicts can be sampled; put the array in one")
    names = {path[0] for path in space.leaves}
    hidden = [name for name in added if name in names]
    if hidden:
        raise ValueError(f"a sample adds the keys {hidden}, which would hide yours; give them other names")


def without_padding(ids: Rows) -> Host | None:
    """Which of the ids of slices, on one axis, are no padding; None if all. Padding repeats a slice's last id."""
    if ids.ndim != 2 or ids.shape[1] < 2 or not (ids[:, -1] == ids[:, -2]).any():
        return None
    return (np.diff(ids, axis=1, prepend=-1) != 0).reshape(-1)


def _add_extras(rows: dict[str, Any], leaves: Leaves) -> None:
    for path in [path for path in leaves if path[0] not in rows]:
        parent = rows
        for name in path[:-1]:
            parent = parent.setdefault(name, {})
        parent[path[-1]] = leaves[path]


def _extra_keys(sampler: Sampler) -> list[str]:
    return [name for layer in layers_of(sampler) for name in layer.extra_keys]


class Reader(ABC):
    """Gives samples of a Batch to a buffer, a Loader or a Sampling. A subclass says how they are drawn and read.

    `read`, `has_enough`, `update`, `saved_state` and `restore` expect the caller to hold the Batch's locks.
    """

    sampler: Any
    n_step: Any
    gamma: Any

    def __init__(self, batch: Batch, seed: int | None) -> None:
        self.rng = np.random.default_rng(seed)
        self.gate: Callable[[int], None] | None = None  # Called before each sample, and may wait.
        self._read_through(batch)

    def _read_through(self, batch: Batch) -> None:
        node = batch.read_node
        self.batch = batch
        self.is_live = bool(node.live)
        self._is_random = node.is_random
        self._locks: Sequence[Any] = node.live or (Lock(),)  # A Batch that has no lock needs one for the state.

    @property
    @abstractmethod
    def is_stateless(self) -> bool:
        """Whether a sample is a function of its random numbers alone."""

    @property
    @abstractmethod
    def takes_priorities(self) -> bool:
        """Whether `update` has a use for errors."""

    @property
    @abstractmethod
    def added_keys(self) -> list[str]:
        """The keys that a sample is known to have beyond the Batch's, but for `index`."""

    @abstractmethod
    def read(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        """The leaves of a sample, with the extras among them, and its ids."""

    @abstractmethod
    def has_enough(self, count: int) -> bool:
        """Whether a sample of `count` can be drawn."""

    @abstractmethod
    def update(self, ids: Rows, errors: Host) -> None:
        """Takes one error for each id."""

    @abstractmethod
    def saved_state(self) -> State:
        """What `restore` needs. Its arrays are not copies."""

    @abstractmethod
    def restore(self, saved: State) -> None:
        """Takes over a saved state, with its arrays."""

    @property
    def can_draw_in_turn(self) -> bool:
        """Whether `in_turn` changes anything."""
        return False

    def in_turn(self, steps_of: StepsOf, share: float) -> "Reader":
        """A reader whose uniform draws take the steps that it is given. It makes up `share` of each sample."""
        return self

    def holding(self, function: Callable[..., T], *arguments: Any) -> T:
        """Calls `function` while the Batch and the sampler's state keep still."""
        return call_holding(self._locks, function, *arguments)

    def can_sample(self, count: int) -> bool:
        return bool(self.holding(self.has_enough, count))

    def sample(self, count: int) -> Tree:
        if self.gate is not None:
            self.gate(count)
        if self.is_live and len(self._locks) == 1:  # A single buffer is the hot path, and is spared two calls.
            leaves, ids = self._locks[0].call(self.read, count, self.rng)
        else:
            leaves, ids = self.holding(self.read, count, self.rng)
        return self.assemble(self.batch.backend.hand_over(leaves), ids)

    def read_on_any_thread(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        """As `read`, but it takes the locks itself. Stateless samples need none, so threads read them side by side."""
        if self.gate is not None:
            self.gate(count)
        return self.read(count, rng) if self.is_stateless else self.holding(self.read, count, rng)

    def assemble(self, leaves: Leaves, ids: Rows) -> Tree:
        """The sample as the user gets it."""
        space = self.batch.space
        rows = space.assemble(leaves)
        if len(leaves) > len(space.leaves):
            _add_extras(rows, leaves)
        # A dataset may have an `index` of its own, as LeRobot's do.
        rows["sample_index" if "index" in rows else "index"] = ids
        return rows

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Takes one error for each id of `index`, or one for each of its slices."""
        check_change_is_not_traced("update_priorities", stacklevel=4)
        ids = check_ids(index)
        values = to_host(errors)
        if ids.ndim == 2 and values.shape in ((len(ids),), (len(ids), 1)):
            ids = ids[:, 0]
        if values.shape not in (ids.shape, (*ids.shape, 1)):
            raise ValueError(f"errors of shape {values.shape} do not fit an index of shape {ids.shape}")
        is_real = without_padding(ids)
        ids, values = ids.ravel(), values.ravel()
        self.holding(self.update, *((ids, values) if is_real is None else (ids[is_real], values[is_real])))


class BufferReader(Reader):
    """The reader that a buffer has of its own, which the views of that buffer build on."""

    timeline: Timeline

    @abstractmethod
    def through(self, view: Batch) -> Reader:
        """A reader that samples a view which keeps the buffer's rows, as the buffer samples itself."""


@dataclass
class _Settings:
    """What a buffer shares with the readers of its views, so that they follow a change."""

    sampler: Sampler
    n_step: int | None
    gamma: float
    sums: NStep | None


class SampleReader(BufferReader):
    """Reads the samples that one sampler draws from one timeline, and keeps that sampler's state.

    A buffer passes its own `timeline`. Any other Batch gets that of the buffer below it, or a plain one.
    """

    def __init__(
        self,
        batch: Batch,
        sampler: Sampler | None = None,
        seed: int | None = None,
        *,
        n_step: int | None = None,
        gamma: float = 0.99,
        timeline: Timeline | None = None,
    ) -> None:
        super().__init__(batch, seed)
        sampler = UniformSampler() if sampler is None else sampler
        _check_sampler(sampler)
        self._settings = _Settings(sampler, n_step, gamma, None if n_step is None else NStep(n_step, gamma))
        self.timeline = _timeline_of(batch) if timeline is None else timeline
        self.state: State = {}
        self._check_keys(batch.space)

    def through(self, view: Batch) -> Self:
        """The two readers share their settings and the sampler's state."""
        reader = copy.copy(self)
        reader._read_through(view)  # noqa: SLF001 (It is a copy of this one.)
        reader.timeline = TimelineThroughViews(view, self.timeline)
        self._check_keys(view.space)
        return reader

    @property
    def sampler(self) -> Any:
        return self._settings.sampler

    @sampler.setter
    def sampler(self, sampler: Sampler) -> None:
        if sampler is self.sampler:
            return
        if isinstance(sampler, MixtureSampler) and not sampler.has_own_samplers:
            raise AttributeError("the sampler cannot change to or from a MixtureSampler; make a new Sampling")
        _check_sampler(sampler)
        check_added_keys(self.batch.space, _extra_keys(sampler))

        def change() -> None:
            self.state.clear()
            self._settings.sampler = sampler

        self.holding(completely, change)

    @property
    def n_step(self) -> int | None:
        return self._settings.n_step

    @n_step.setter
    def n_step(self, n_step: int | None) -> None:
        self._change_sums(n_step, self.gamma)

    @property
    def gamma(self) -> float:
        return self._settings.gamma

    @gamma.setter
    def gamma(self, gamma: float) -> None:
        self._change_sums(self.n_step, gamma)

    def _change_sums(self, n_step: int | None, gamma: float) -> None:
        if (n_step, gamma) == (self.n_step, self.gamma):
            return
        sums = None if n_step is None else NStep(n_step, gamma)
        space = self.batch.space
        if n_step is not None and space.leaves:
            check_added_keys(space, ["discount"])
            _check_has_reward(space, self.timeline.names)
            if n_step > 1 and self.n_step in (None, 1):
                warn_of_unclear_keys(space, self.timeline.names)
        # One call changes all three, so that Ctrl-C cannot come between them.
        self.holding(lambda: vars(self._settings).update(n_step=n_step, gamma=gamma, sums=sums))

    def check_space(self, space: Space, *also_added: str) -> None:
        """For a buffer that learns its keys: raises if they cannot be sampled with these settings."""
        self._check_keys(space, *also_added)
        if self.n_step is not None:
            _check_has_reward(space, self.timeline.names)

    def _check_keys(self, space: Space, *also_added: str) -> None:
        check_added_keys(space, [*self.added_keys, *also_added])
        if self.n_step is not None and self.n_step > 1:
            warn_of_unclear_keys(space, self.timeline.names)

    @property
    def is_stateless(self) -> bool:
        return not self.is_live and not any(layer.keeps_state for layer in layers_of(self.sampler))

    @property
    def takes_priorities(self) -> bool:
        return takes_priorities(self.sampler)

    @property
    def added_keys(self) -> list[str]:
        return _extra_keys(self.sampler) + ([] if self.n_step is None else ["discount"])

    @property
    def can_draw_in_turn(self) -> bool:
        return self.is_stateless and type(layers_of(self.sampler)[-1]) is UniformSampler and len(self.batch) > 0

    def in_turn(self, steps_of: StepsOf, share: float) -> Reader:
        if not self.can_draw_in_turn or not share:
            return self
        reaches = [layer.reach for layer in layers_of(self.sampler) if isinstance(layer, SliceSampler)]
        reader = copy.copy(self)
        reader.timeline = TimelineInTurn(self.batch, steps_of(self.batch, share, max(reaches, default=0)))
        return reader

    def has_enough(self, count: int) -> bool:
        return bool(self.timeline.ids) and self.sampler.can_draw_from(self.timeline, self.state, count)

    def read(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        if operator.index(count) < 1:
            raise ValueError(f"a sample has 1 or more rows, got {count}")
        timeline = self.timeline
        if not timeline.ids:
            raise NothingToSample("there is nothing to sample: it is empty")
        settings = self._settings
        if type(settings.sampler) is SliceSampler:
            draw = settings.sampler.draw_slices(timeline, self.state, count, rng, may_use_device=True)
        else:
            draw = draw_with(settings.sampler, timeline, self.state, count, rng)
        leaves = None
        if settings.sums is None and draw.relabel is None and draw.padding is None and not draw.lookups:
            if draw.ids.ndim > 1:
                leaves = timeline.read_sequences(draw.ids)
            elif not self._is_random:
                leaves = timeline.read_steps(draw.ids)
        if leaves is None:
            leaves = self._read_drawn(draw)
        for name, value in draw.extras.items():
            leaves[name,] = value
        return leaves, draw.ids

    def _read_drawn(self, draw: Draw) -> Leaves:
        """The steps of any draw, with their sums, relabelling, lookups and padding."""
        timeline = self.timeline
        settings = self._settings
        ids = draw.ids if draw.ids.ndim == 1 else draw.ids.reshape(-1)
        if settings.sums is not None:
            if "discount" in draw.extras:
                raise ValueError(f"n_step adds the key 'discount', which {settings.sampler!r} also gives")
            leaves = settings.sums.read(timeline, ids, draw)
        else:
            length = len(ids) // len(draw.ids)
            leaves = self._read_alike(ids, length) if self._is_random else timeline.read_steps(ids)
            if draw.relabel is not None:
                leaves[timeline.names.reward,] = draw.relabel(leaves, ids[:, None])
        for name, (key, others) in draw.lookups.items():
            paths = [path for path in self.batch.space.leaves if path[0] == key]
            found = timeline.read_leaves(dict.fromkeys(paths, others))
            leaves |= {(name, *path[1:]): values for path, values in found.items()}
        if draw.padding is not None:
            for path, space in self.batch.space.leaves.items():
                leaves[path] = blank_out(leaves[path], draw.padding.reshape(-1), space)
        if draw.ids.ndim > 1:
            return {path: value.reshape(draw.ids.shape + value.shape[1:]) for path, value in leaves.items()}
        return leaves

    def _read_alike(self, ids: Rows, length: int) -> Leaves:
        """Tells random transforms to treat the `length` steps of each sequence alike."""
        token = SAMPLE_ROWS.set(length)
        try:
            return self.timeline.read_steps(ids)
        finally:
            SAMPLE_ROWS.reset(token)

    def update(self, ids: Rows, errors: Host) -> None:
        give_priorities(self._settings.sampler, self.timeline, self.state, ids, errors)

    def saved_state(self) -> State:
        return saved_state(self.sampler, self.state)

    def restore(self, saved: State) -> None:
        state = restored_state(self.sampler, self.timeline, saved)
        self.state.clear()  # The readers of views refer to the same dict.
        self.state.update(state)


class HasSampleReader:
    """A Batch that samples itself, as a replay buffer does. Loaders and mixtures use its sampler and its ids."""

    sample_reader: BufferReader


def own_reader(batch: Batch) -> BufferReader | None:
    """The reader of the buffer whose rows `batch` has, if there is one."""
    below = below_views(batch.read_node, same_rows=True)
    if isinstance(below, BufferNode) and isinstance(below.buffer, HasSampleReader):
        return below.buffer.sample_reader
    return None


def _timeline_of(batch: Batch) -> Timeline:
    own = own_reader(batch)
    if own is None:
        return Timeline(batch)
    return own.timeline if isinstance(batch, HasSampleReader) else TimelineThroughViews(batch, own.timeline)


def _check_sampler(sampler: Sampler) -> None:
    if not isinstance(sampler, Sampler):
        raise TypeError(f"expected a Sampler, got {sampler!r:.60}")
    if isinstance(sampler, MixtureSampler) and not sampler.has_own_samplers:
        raise TypeError("a MixtureSampler samples a CombinedBatch or a view of one, or else needs weights and samplers")


def _check_has_reward(space: Space, names: KeyNames) -> None:
    if (names.reward,) not in space.leaves:
        keys = list(dict.fromkeys(path[0] for path in space.leaves))
        raise ValueError(f"n_step needs the key {names.reward!r}; there are {keys}")
