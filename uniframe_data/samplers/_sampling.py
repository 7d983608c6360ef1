"""A sampler at work on one Batch."""

import functools
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from uniframe_interface import DictSpace, Space
from uniframe_interface.arrays import Leaves, Tree
from uniframe_interface.backends import to_host

from ..batches import Batch
from ..batches._plan import SAMPLE_ROWS
from ..batches._stacks import blank_out
from ..common import Lock, Rows, completely
from ._base import NothingToSample, Sampler, State
from ._holding import call_holding
from ._mixture import Mixture, MixtureSampler
from ._n_step import NStep
from ._roles import warn_of_unclear_keys
from ._settings import advice_for, check_assignment
from ._steps import below_views, steps_of
from ._tracing import check_change_is_not_traced, check_sampling_is_not_traced
from ._uniform import UniformSampler

T = TypeVar("T")

_UNUSED = advice_for("seed", "batch")


def check_ids(index: Any) -> Rows:
    ids = to_host(index)
    if ids.dtype.kind not in "iu" and ids.size:
        raise TypeError(f"an index is made of the integers that a sample gave, not {index!r:.60}")
    return ids.astype(np.int64, copy=False)


def _check_not_hidden(space: Space, added: Iterable[str]) -> None:
    names = {path[0] for path in space.leaves}
    if hidden := [name for name in added if name in names]:
        raise ValueError(f"a sample adds the keys {hidden}, which would hide yours; give them other names")


@dataclass
class _Settings:
    """What a buffer shares with the Samplings of its views, so that they follow a change."""

    sampler: Sampler
    n_step: int | None
    gamma: float
    sums: NStep | None


class Sampling:
    """Draws samples from any Batch, uniformly unless `sampler` says otherwise. It keeps the priorities, if any.

    A sample has the Batch's keys, and `index`: an id for each step, in numpy. With `n_step`, `reward` is the discounted
    sum over the k <= n steps that the episode has, the flags and each `next_X` are the last step's, and `discount`
    is `gamma ** k`. `sampler`, `n_step` and `gamma` may be set between samples.
    """

    def __init__(
        self,
        batch: Batch,
        sampler: Sampler | None = None,
        seed: int | None = None,
        *,
        n_step: int | None = None,
        gamma: float = 0.99,
    ) -> None:
        if not isinstance(batch, Batch) or not isinstance(sampler, Sampler | None):
            raise TypeError(f"expected a Batch and a Sampler, got {type(batch).__name__} and {sampler!r:.60}")
        sums = None if n_step is None else NStep(n_step, gamma)
        self._settings = _Settings(sampler or UniformSampler(), n_step, gamma, sums)
        self._batch, self._steps, self._rng = batch, steps_of(batch), np.random.default_rng(seed)
        self._state: State = {}
        self._locks = (Lock(),)
        self._gate: Callable[[int], None] | None = None  # Called before each sample, and may wait.
        self._mixture = Mixture(self, self.sampler) if isinstance(self.sampler, MixtureSampler) else None
        self._check_space(batch.space)

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(self, name, value, (), _UNUSED)
        super().__setattr__(name, value)

    @property
    def sampler(self) -> Any:
        """Another sampler begins anew, with no priorities."""
        return self._settings.sampler

    @sampler.setter
    def sampler(self, sampler: Sampler) -> None:
        if not isinstance(sampler, Sampler):
            raise TypeError(f"expected a Sampler, got {sampler!r:.60}")
        if sampler is self.sampler:
            return
        if self._mixture is not None or isinstance(sampler, MixtureSampler):
            raise AttributeError("the sampler cannot change to or from a MixtureSampler; make a new Sampling")
        _check_not_hidden(self._batch.space, sampler._added_keys)

        def change() -> None:
            self._state.clear()
            self._settings.sampler = sampler

        self._holding(completely, change)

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
        if self._mixture is not None:
            raise AttributeError("the n_step and gamma of a mixture cannot change; make a new Sampling")
        sums = None if n_step is None else NStep(n_step, gamma)
        space = self._batch.space
        if n_step is not None and space.leaves:
            _check_not_hidden(space, ["discount"])
            if ("reward",) not in space.leaves:
                raise ValueError(f"n_step needs the key 'reward'; there are {self._batch.keys()}")
            if n_step > 1 and self.n_step in (None, 1):
                warn_of_unclear_keys(space)
        self._holding(lambda: vars(self._settings).update(n_step=n_step, gamma=gamma, sums=sums))

    @property
    def _added_keys(self) -> tuple[str, ...]:
        return self.sampler._added_keys if self.n_step is None else (*self.sampler._added_keys, "discount")

    def _check_space(self, space: Space, *also_added: str) -> None:
        if not isinstance(space, DictSpace):
            raise TypeError("only rows that are dicts can be sampled; put the array in one")
        _check_not_hidden(space, (*self._added_keys, *also_added))
        if self.n_step is not None and self.n_step > 1:
            warn_of_unclear_keys(space)

    def _holding(self, function: Callable[..., T], *arguments: Any) -> T:
        return call_holding(self._batch._live or self._locks, function, *arguments)

    def can_sample(self, count: int = 1) -> bool:
        """Whether there are `count` steps; or, for slices and episodes, one of them."""
        if self._mixture is not None:
            return self._holding(self._mixture.has_enough, count)
        return self._holding(self._settings.sampler._has_enough, self._steps, self._state, count)

    def sample(self, count: int) -> Tree:
        """`count` steps, slices or episodes, stacked on axis 0."""
        check_sampling_is_not_traced()
        return self._sample(count, self._rng)

    def _sample(self, count: int, rng: np.random.Generator) -> Tree:
        if self._gate is not None:
            self._gate(count)
        batch = self._batch
        live = batch._live
        # A single buffer is the hot path, and is spared two calls.
        leaves, ids = live[0].call(self._read, count, rng) if len(live) == 1 else self._holding(self._read, count, rng)  # type: ignore[attr-defined]
        return self._rows(batch.backend.hand_over(leaves), ids)

    def _rows(self, leaves: Leaves, ids: Rows) -> Tree:
        rows = self._batch.space.assemble(leaves)
        if len(leaves) > len(self._batch.space.leaves):
            rows.update({path[0]: value for path, value in leaves.items() if path[0] not in rows})
        # A dataset may have an `index` of its own, as LeRobot's do.
        rows["sample_index" if "index" in rows else "index"] = ids
        return rows

    @property
    def _is_stateless(self) -> bool:
        """Whether a draw is a function of its random numbers alone."""
        parts = [] if self._mixture is None else self._mixture._parts
        has_state = self._batch._live or self.sampler._is_sequential or "weight" in self._added_keys
        return not has_state and all(part._is_stateless for part in parts)

    def _restore(self, saved: State) -> None:
        if self._mixture is None:
            self._state.clear()
        self.sampler._restore(self._steps, self._state, saved)

    def _read_held(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        if self._gate is not None:
            self._gate(count)
        return self._read(count, rng) if self._is_stateless else self._holding(self._read, count, rng)

    def _read(self, count: int, rng: np.random.Generator) -> tuple[Leaves, Rows]:
        if operator.index(count) < 1:
            raise ValueError(f"a sample has 1 or more rows, got {count}")
        if self._mixture is not None:
            return self._mixture.read(count, rng)
        steps = self._steps
        if not steps.ids:
            raise NothingToSample("there is nothing to sample: it is empty")
        settings = self._settings
        draw = settings.sampler._draw(steps, self._state, count, rng)
        ids = draw.ids if draw.ids.ndim == 1 else draw.ids.reshape(-1)
        if settings.sums is not None:
            leaves = settings.sums.read(steps, ids, draw)
        else:
            leaves = self._read_slices(ids, len(ids) // count) if self._batch._is_random else steps.read_all(ids)
            if draw.relabel is not None:
                leaves["reward",] = draw.relabel(leaves, ids[:, None])
        if draw.padding is not None:
            for path, space in self._batch.space.leaves.items():
                leaves[path] = blank_out(leaves[path], draw.padding.reshape(-1), space)
        if draw.ids.ndim > 1:
            leaves = {path: value.reshape(draw.ids.shape + value.shape[1:]) for path, value in leaves.items()}
        for name, value in draw.extras.items():
            leaves[name,] = value
        return leaves, draw.ids

    def _read_slices(self, ids: Rows, length: int) -> Leaves:
        token = SAMPLE_ROWS.set(length)
        try:
            return self._steps.read_all(ids)
        finally:
            SAMPLE_ROWS.reset(token)

    def update_priorities(self, index: Any, errors: Any) -> None:
        """Sets priorities from errors of any framework: one for each id, or for each slice, as its first id's.

        Steps that have been evicted since are skipped.
        """
        check_change_is_not_traced("update_priorities")
        ids, values = check_ids(index), to_host(errors)
        if ids.ndim == 2 and values.shape in ((len(ids),), (len(ids), 1)):
            ids = ids[:, 0]
        if values.shape not in (ids.shape, (*ids.shape, 1)):
            raise ValueError(f"errors of shape {values.shape} do not fit an index of shape {ids.shape}")
        self._holding(self._update, ids.ravel(), values.ravel())

    def _update(self, ids: Rows, errors: Any) -> None:
        if self._mixture is not None:
            completely(functools.partial(self._mixture.update, ids, errors))
        else:
            self._settings.sampler._update(self._steps, self._state, ids, errors)


def sampling_of(batch: Batch, sampler: Sampler | None) -> Sampling:
    """Without a sampler, a buffer is sampled in its own way, with its own priorities, through any views on it."""
    own: Sampling | None = getattr(below_views(batch), "_sampling", None)
    if sampler is not None or own is None:
        return Sampling(batch, sampler)
    if below_views(batch) is batch:
        return own
    sampling = Sampling(batch, own.sampler, n_step=own.n_step, gamma=own.gamma)
    sampling._settings = own._settings
    sampling._state = own._state
    sampling._gate = own._gate
    return sampling
