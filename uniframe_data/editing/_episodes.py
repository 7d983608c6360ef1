"""What an edit does to the episodes. Numbers and steps are those at its start."""

import itertools
import operator
from dataclasses import dataclass, field
from typing import Any

from ..batches import check_index
from ..common import as_index
from ..datasets import Edits, Layout, Piece


@dataclass
class _Change:
    """An episode keeps the steps from `start` to `stop`, and is cut at each of `cuts`."""

    start: int
    stop: int
    cuts: set[int] = field(default_factory=set)
    metadata: dict[str, Any] = field(default_factory=dict)
    is_dropped: bool = False

    def applied_to(self, piece: Piece) -> list[Piece]:
        bounds = [self.start, *sorted(cut for cut in self.cuts if self.start < cut < self.stop), self.stop]
        pairs = [] if self.is_dropped else itertools.pairwise(bounds)
        return [Piece(piece.start + start, piece.start + stop, piece.metadata | self.metadata) for start, stop in pairs]


class EpisodeChanges:
    """The changes so far, by the number of the episode."""

    def __init__(self, edits: Edits, layout: Layout) -> None:
        self._edits = edits
        self._layout = layout
        self._changes: dict[int, _Change] = {}

    def number(self, episode: int) -> int:
        return int(check_index(operator.index(episode), len(self._layout.lengths), "episodes"))

    def steps(self, episode: int, start: int | None, stop: int | None) -> range:
        """Negative steps count from the end. Unlike a slice, it may not reach outside the episode or be empty."""
        length = int(self._layout.lengths[episode])
        ends = [default if step is None else operator.index(step) for step, default in ((start, 0), (stop, length))]
        if not all(-length <= step <= length for step in ends):
            raise IndexError(f"episode {episode} has {length} steps, and so none from {start} to {stop}")
        steps = range(length)[ends[0] : ends[1]]
        if not steps:
            raise ValueError(f"episode {episode} has no step from {start} to {stop}")
        return steps

    def _of(self, episode: int) -> _Change:
        return self._changes.setdefault(episode, _Change(0, int(self._layout.lengths[episode])))

    def drop(self, episodes: Any) -> None:
        for episode in check_index(as_index(episodes), len(self._layout.lengths), "episodes").reshape(-1).tolist():
            self._of(episode).is_dropped = True

    def trim(self, episode: int, steps: range) -> None:
        change = self._of(episode)
        start = max(change.start, steps.start)
        stop = min(change.stop, steps.stop)
        if start >= stop:
            raise ValueError(f"the trims of episode {episode} leave no step; drop it instead")
        change.start = start
        change.stop = stop

    def split(self, episode: int, at: int) -> None:
        step = self.steps(episode, at, None).start
        if step == 0:
            raise ValueError(f"a split of episode {episode} at step {at} would leave its first part empty")
        self._of(episode).cuts.add(step)

    def set_metadata(self, episode: int, plain: dict[str, Any]) -> None:
        self._of(episode).metadata |= plain

    def record(self) -> dict[int, list[Piece]]:
        """The new pieces of each stored episode that has changed."""
        changed = {}
        for origin in sorted({int(self._layout.origins[episode]) for episode in self._changes}):
            before = self._edits.pieces_of(origin)
            after = []
            for episode, piece in enumerate(before, int(self._layout.origins.searchsorted(origin))):
                after += self._changes[episode].applied_to(piece) if episode in self._changes else [piece]
            if after != before:
                changed[origin] = after
        return changed
