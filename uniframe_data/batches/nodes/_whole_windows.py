"""pad="drop": the rows whose windows fit in their episodes."""

from typing import Any, NamedTuple

import numpy as np

from uniframe_interface.arrays import Host

from ...common import Parts, Rows, ranges
from ._episodes import Episodes
from ._row_map import RowMap, RowMapNode, Runs, runs_of_rows
from ._row_times import RowTimes
from ._windows import WindowNode

_ROWS_AT_ONCE = 1 << 16


class _Search(NamedTuple):
    """The runs of whole windows that were found in a buffer, and what tells its episodes again after it has changed."""

    overwrites: int
    episodes: Episodes
    first_ids: Rows
    last_ids: Rows
    runs: Runs


class WholeWindowsNode(RowMapNode):
    """Those rows of a WindowNode whose windows need no padding."""

    def __init__(self, windows: WindowNode) -> None:
        super().__init__(windows)
        self._offsets = np.unique(np.concatenate([[0], *windows.offsets.values()]))
        self._times = windows.times
        self._last_search: _Search | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_search": None}

    def make_map(self) -> RowMap:
        episodes = self.parent.episodes
        if self._times is None:
            return self._runs_by_count(episodes)
        if self.live:
            return self._runs_by_time_in_buffer(episodes, self._times)
        return runs_of_rows(episodes, self._whole_rows(self._times, episodes.starts, episodes.lengths))

    def _runs_by_count(self, episodes: Episodes) -> Runs:
        before = -int(self._offsets[0])
        after = int(self._offsets[-1])
        lengths = episodes.lengths - before - after
        fit = np.flatnonzero(lengths > 0)
        return Runs(episodes, fit, episodes.starts[fit] + before, lengths[fit])

    def _whole_rows(self, times: RowTimes, starts: Rows, lengths: Rows) -> Rows:
        """The rows in these ranges for which every offset in seconds finds a row."""
        candidates = ranges(starts, lengths)
        whole = [candidates[:0]]
        for start in range(0, len(candidates), _ROWS_AT_ONCE):
            rows = candidates[start : start + _ROWS_AT_ONCE]
            _, is_missing = times.locate(rows, self._offsets, *self.parent.bounds(rows))
            whole.append(rows[~is_missing.any(axis=1)])
        return np.concatenate(whole)

    def _runs_by_time_in_buffer(self, episodes: Episodes, times: RowTimes) -> Runs:
        """Reads the timestamps of only those episodes that are new or have changed."""
        numbers = np.flatnonzero(episodes.lengths)
        first_ids = np.full(len(episodes), -1)
        last_ids = np.full(len(episodes), -1)
        first_ids[numbers] = self.parent.ids_of(episodes.starts[numbers])
        last_ids[numbers] = self.parent.ids_of(episodes.parts.ends[numbers] - 1)
        overwrites = self.parent.overwrites()

        before = self._last_search
        is_known: Host = np.zeros(len(episodes), bool)
        starts = lengths = numbers[:0]
        if before is not None and before.overwrites == overwrites and len(before.episodes):
            order = before.first_ids.argsort()
            was = order[before.first_ids.searchsorted(first_ids, sorter=order).clip(max=len(order) - 1)]
            is_known = (before.first_ids[was] == first_ids) & (before.last_ids[was] == last_ids)
            is_known &= before.episodes.lengths[was] == episodes.lengths
            starts, lengths = _moved_runs(before, was[is_known], episodes.starts[is_known])

        new = runs_of_rows(episodes, self._whole_rows(times, episodes.starts[~is_known], episodes.lengths[~is_known]))
        starts = np.concatenate([starts, new.starts])
        lengths = np.concatenate([lengths, new.episodes.lengths])
        order = starts.argsort()
        runs = Runs(episodes, episodes.parts.find(starts[order]), starts[order], lengths[order])
        self._last_search = _Search(overwrites, episodes, first_ids, last_ids, runs)
        return runs


def _moved_runs(search: _Search, episodes: Rows, new_starts: Rows) -> tuple[Rows, Rows]:
    """The starts and lengths of the runs in these episodes of an earlier search, which now begin at `new_starts`."""
    runs_by_episode = Parts(np.bincount(search.runs.origins, minlength=len(search.episodes)))
    counts = runs_by_episode.lengths[episodes]
    runs = ranges(runs_by_episode.starts[episodes], counts)
    moves = (new_starts - search.episodes.starts[episodes]).repeat(counts)
    return search.runs.starts[runs] + moves, search.runs.episodes.lengths[runs]
