"""Batches end to end."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np

from uniframe_interface import Resize, Space
from uniframe_interface.arrays import Array, Host, KeyPath, Leaves, describe_key, empty, path_text
from uniframe_interface.backends import backend_of

from ..common import Parts, Request, Rows, groups, map_shared
from ._base import Batch, RowsBelow
from ._episodes import Episodes
from ._live import all_of
from ._metadata import own_copy
from ._plan import Finish, Origin, ReadPlan, Write
from ._view import check_batch


def common_space(spaces: Sequence[Space]) -> Space:
    """The space of the rows of all sources: bounds may differ, but not shapes, types or declared meanings."""
    leaves = dict(spaces[0].leaves)
    for number, space in enumerate(spaces):
        if space is spaces[0]:
            continue
        if difference := leaves.keys() ^ space.leaves.keys():
            names = sorted(map(path_text, difference))
            raise ValueError(f"cannot combine: the keys {names} are in only one of source 0 and source {number}")
        for path, leaf in space.leaves.items():
            try:
                leaves[path] = leaves[path].union(leaf)
            except ValueError as error:
                raise ValueError(f"cannot combine: {describe_key(path)} differs in source {number}: {error}") from None
    return spaces[0].with_leaves(leaves)


def interleave(pieces: list[tuple[Rows, Array]]) -> Array:
    """One array with the values of each piece at its positions."""
    if len(pieces) == 1:
        return pieces[0][1]
    positions, values = np.concatenate([piece[0] for piece in pieces]), [piece[1] for piece in pieces]
    on_device = next((value for value in values if not isinstance(value, np.ndarray)), None)
    if on_device is not None:
        backend = backend_of(on_device)
        return backend.take_rows(backend.concatenate(backend.convert(tuple(values))), positions.argsort())
    out = empty((len(positions), *values[0].shape[1:]), np.result_type(*{value.dtype for value in values}))
    for where, value in pieces:
        out[where] = value
    return out


class CombinedBatch(Batch):
    """The rows of several Batches, end to end, in the backend of the first. Episodes stay apart."""

    def __init__(self, batches: Iterable[Batch]) -> None:
        if isinstance(batches, Batch):
            raise TypeError("pass a list of Batches")
        self._sources = [check_batch(batch) for batch in batches]
        if not self._sources:
            raise ValueError("there is nothing to combine")
        first = self._sources[0]
        self.space, self.backend = common_space([source.space for source in self._sources]), first.backend
        self.metadata = {
            name: own_copy(value)
            for name, value in first.metadata.items()
            if all(repr(source.metadata.get(name)) == repr(value) for source in self._sources)
        }
        self._reads_in_bulk = all(source._reads_in_bulk for source in self._sources)
        self._is_random = any(source._is_random for source in self._sources)
        self._is_remote = any(source._is_remote for source in self._sources)
        self._live = all_of(source._live for source in self._sources)
        self._fixed_parts = Parts([len(source) for source in self._sources])
        self._joined: tuple[list[Episodes], Episodes] | None = None

    @property
    def _parts(self) -> Parts:
        return Parts([len(source) for source in self._sources]) if self._live else self._fixed_parts

    @property
    def episodes(self) -> Episodes:
        if self._joined is None or self._live:
            each = [source.episodes for source in self._sources]
            if self._joined is None or self._joined[0] != each:
                self._joined = each, Episodes._join(each)
        return self._joined[1]

    def __len__(self) -> int:
        return self._parts.total

    def _rows_below(self, rows: Rows) -> list[RowsBelow]:
        below = [RowsBelow(source, rows[:0], rows[:0]) for source in self._sources]
        for number, positions, local in self._parts.split(rows):
            below[number] = RowsBelow(self._sources[number], positions, local)
        return below

    def _bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        if not self._live:
            return super()._bounds(rows)
        bounds = np.empty((2, len(rows)), np.int64)
        for source, positions, local in self._parts.split(rows):
            bounds[:, positions] = self._sources[source]._bounds(local) + (rows[positions] - local)
        return bounds[0], bounds[1]

    def _pin(self, rows: Rows) -> Rows:
        pins = np.empty_like(rows)
        for source, positions, local in self._parts.split(rows):
            pins[positions] = self._sources[source]._pin(local) * len(self._sources) + source
        return pins

    def _unpin(self, pins: Rows) -> Rows:
        rows, starts = np.empty_like(pins), self._parts.starts
        for source, positions in groups(pins % len(self._sources)):
            rows[positions] = self._sources[source]._unpin(pins[positions] // len(self._sources)) + starts[source]
        return rows

    def _one_step_on(self, paths: Collection[KeyPath]) -> Batch | None:
        sources = [
            later.select(*paths) for source in self._sources if (later := source._one_step_on(paths)) is not None
        ]
        return CombinedBatch(sources) if len(sources) == len(self._sources) else None

    def _plan(self, request: Request, plan: ReadPlan) -> Finish:
        parts = self._parts
        splits = map_shared(lambda rows: list(parts.split(rows)) or [(0, rows, rows)], request)
        requests: dict[int, Request] = {}
        for path, split in splits.items():
            for source, positions, local in split:
                if self._is_random:
                    plan.hand_down(local, plan.owners(request[path])[positions])
                requests.setdefault(source, {})[path] = local
        finishes = {source: self._sources[source]._plan(wanted, plan) for source, wanted in requests.items()}

        def finish() -> dict[KeyPath, Array]:
            answers = {source: answer() for source, answer in finishes.items()}
            return {
                path: interleave([(positions, answers[source][path]) for source, positions, _ in split])
                for path, split in splits.items()
            }

        return finish

    def _scaled(self, path: KeyPath, size: tuple[int, int]) -> Batch | None:
        return CombinedBatch(source.select(path).map(Resize(size)) for source in self._sources)

    def _provenance(self) -> object:
        each = [source._provenance() for source in self._sources]
        return each if all(each) else None

    def _padding(self, path: KeyPath, rows: Rows) -> Host | None:
        pieces = [(at, self._sources[source]._padding(path, local)) for source, at, local in self._parts.split(rows)]
        known = [(at, padding) for at, padding in pieces if padding is not None]
        if not known:
            return None
        joined = np.zeros((len(rows), *max((padding.shape[1:] for _, padding in known), key=len)), bool)
        for at, padding in known:
            joined[at] = padding.reshape(padding.shape + (1,) * (joined.ndim - padding.ndim))
        return joined

    def _origin(self, path: KeyPath, rows: Rows) -> Origin:
        source, _, local = next(self._parts.split(rows))
        return self._sources[source]._origin(path, local)

    def _route_write(self, rows: Rows, leaves: Leaves) -> list[Write]:
        writes = []
        for source, positions, local in self._parts.split(rows):
            share = {path: backend_of(value).take_rows(value, positions) for path, value in leaves.items()}
            writes += self._sources[source]._route_write(local, share)
        return writes
