"""Batches end to end."""

from collections.abc import Collection, Sequence

import numpy as np

from uniframe_interface import Resize, Space
from uniframe_interface.arrays import Array, Host, KeyPath, describe_key, empty, path_text
from uniframe_interface.backends import backend_of

from ...common import Parts, Request, Rows, groups, map_shared
from ._episodes import Episodes, joined
from ._live import LastResult, all_of, while_held
from ._metadata import own_copy
from ._node import Node, RowsBelow
from ._plan import Finish, ReadPlan
from ._transformed import mapped
from ._view import selected


def common_space(spaces: Sequence[Space]) -> Space:
    """The space of the rows of all sources: bounds may differ, but not shapes, types or declared meanings."""
    leaves = dict(spaces[0].leaves)
    for number, space in enumerate(spaces):
        if space is spaces[0]:
            continue
        difference = leaves.keys() ^ space.leaves.keys()
        if difference:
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
    values = [piece[1] for piece in pieces]
    on_device = next((value for value in values if not isinstance(value, np.ndarray)), None)
    if on_device is not None:
        backend = backend_of(on_device)
        positions = np.concatenate([piece[0] for piece in pieces])
        return backend.take_rows(backend.concatenate(backend.convert(tuple(values))), positions.argsort())
    out = empty((sum(map(len, values)), *values[0].shape[1:]), np.result_type(*{value.dtype for value in values}))
    for where, value in pieces:
        _put_rows(out, where, value)
    return out


def _put_rows(out: Host, rows: Rows, values: Host) -> None:
    """Assignment by an index moves a short row number by number, so a row is passed off as one item where it can be."""
    is_alike = values.dtype == out.dtype and values.shape[1:] == out.shape[1:] and values.flags.c_contiguous
    if out.ndim == 1 or not is_alike or out.dtype.kind not in "biufc" or not values.size:
        out[rows] = values
        return
    row = np.dtype((np.void, out.strides[0]))
    out.reshape(-1).view(row).put(rows, values.reshape(-1).view(row))


class CombinedNode(Node):
    """The rows of several nodes, end to end, in the backend of the first."""

    computes_in_backend = False
    numbers_sources = False
    """Whether each row has the number of its source as the key `source`."""

    def __init__(self, sources: Sequence[Node]) -> None:
        first = sources[0]
        shared_metadata = {
            name: own_copy(value)
            for name, value in first.metadata.items()
            if all(repr(source.metadata.get(name)) == repr(value) for source in sources)
        }
        super().__init__(common_space([source.space for source in sources]), first.backend, shared_metadata)
        self.sources = list(sources)
        self.reads_in_bulk = all(source.reads_in_bulk for source in sources)
        self.is_random = any(source.is_random for source in sources)
        self.is_remote = any(source.is_remote for source in sources)
        self.live = all_of(source.live for source in sources)
        self._fixed_parts = None if self.live else Parts([len(source) for source in sources])
        self._fixed_episodes: Episodes | None = None
        self._live_episodes = LastResult[Episodes]()

    @property
    def parts(self) -> Parts:
        """Where the rows of each source lie."""
        return Parts([len(source) for source in self.sources]) if self._fixed_parts is None else self._fixed_parts

    @property
    def episodes(self) -> Episodes:
        if self.live:
            return while_held(self.live, self._current_episodes)
        if self._fixed_episodes is None:
            self._fixed_episodes = joined([source.episodes for source in self.sources])
        return self._fixed_episodes

    def _current_episodes(self) -> Episodes:
        each = [source.episodes for source in self.sources]
        return self._live_episodes.get(each, lambda: joined(each))

    def __len__(self) -> int:
        return self.parts.total

    def parents(self) -> Sequence[Node]:
        return self.sources

    def rows_below(self, rows: Rows) -> list[RowsBelow]:
        return [RowsBelow(self.sources[number], at, local) for number, at, local in self.parts.split(rows)]

    def bounds(self, rows: Rows) -> tuple[Rows, Rows]:
        if not self.live:
            return super().bounds(rows)
        bounds = np.empty((2, len(rows)), np.int64)
        for source, positions, local in self.rows_below(rows):
            bounds[:, positions] = source.bounds(local) + (rows[positions] - local)
        return bounds[0], bounds[1]

    def ids_of(self, rows: Rows) -> Rows:
        ids = np.empty_like(rows)
        for number, positions, local in self.parts.split(rows):
            ids[positions] = self.sources[number].ids_of(local) * len(self.sources) + number
        return ids

    def rows_of(self, ids: Rows) -> Rows:
        rows = np.empty_like(ids)
        starts = self.parts.starts
        for number, positions in groups(ids % len(self.sources)):
            rows[positions] = self.sources[number].rows_of(ids[positions] // len(self.sources)) + starts[number]
        return rows

    def plan(self, request: Request, plan: ReadPlan) -> Finish:
        parts = self.parts
        splits = map_shared(lambda rows: list(parts.split(rows)) or [(0, rows, rows)], request)
        requests: dict[int, Request] = {}
        for path, split in splits.items():
            for source, positions, local in split:
                if self.is_random:
                    plan.hand_down(local, plan.owners(request[path])[positions])
                requests.setdefault(source, {})[path] = local
        finishes = {source: self.sources[source].plan(wanted, plan) for source, wanted in requests.items()}

        def finish() -> dict[KeyPath, Array]:
            answers = {source: answer() for source, answer in finishes.items()}
            return {
                path: interleave([(positions, answers[source][path]) for source, positions, _ in split])
                for path, split in splits.items()
            }

        return finish

    def next_values(self, paths: Collection[KeyPath]) -> Node | None:
        sources = []
        for source in self.sources:
            following = source.next_values(paths)
            if following is None:
                return None
            sources.append(selected(following, paths))
        return CombinedNode(sources)

    def scaled(self, path: KeyPath, size: tuple[int, int]) -> Node | None:
        return CombinedNode([mapped(selected(source, [path]), Resize(size), None) for source in self.sources])

    def provenance(self) -> object:
        each = [source.provenance() for source in self.sources]
        return each if all(each) else None
