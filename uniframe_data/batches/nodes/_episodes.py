"""How the rows of a Batch are grouped."""

import copy
import functools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ...common import Parts, Rows
from ._index import check_index

# Gives the metadata of an episode by number. It is called on demand, and must pickle.
Describe: TypeAlias = Callable[[int], dict[str, Any]]


class Episodes:
    """The episodes of a Batch, which cover its rows end to end. `starts` and `lengths` are int64 arrays.

    Args:
        lengths: The number of steps in each episode.

    Examples:
        >>> episodes = ud.open_dataset("demo").episodes
        >>> len(episodes), episodes.starts[:3].tolist(), episodes.metadata(0)["task"]
        (60, [0, 30, 60], 'reach the green spot')
    """

    parts: Parts
    """`parts.find(rows)` gives the episode of each of an array of valid rows."""

    def __init__(self, lengths: Any, _describe: Describe | None = None) -> None:
        lengths = np.asarray(lengths)
        if lengths.ndim != 1 or (lengths.size and (lengths.dtype.kind not in "iu" or lengths.min() < 0)):
            raise ValueError(f"episode lengths are a list of integers that are not negative, got {lengths}")
        self.parts = Parts(lengths)
        self._describe = _describe

    @property
    def starts(self) -> Rows:
        """The first row of each episode."""
        return _read_only(self.parts.starts)

    @property
    def lengths(self) -> Rows:
        """The number of steps in each episode."""
        return _read_only(self.parts.lengths)

    def __len__(self) -> int:
        return len(self.parts)

    def metadata(self, episode: int) -> dict[str, Any]:
        """What the source says of one episode, such as its task and whether it succeeded."""
        number = int(check_index(operator.index(episode), len(self), "episodes"))
        return {} if self._describe is None else copy.deepcopy(self._describe(number))

    def __repr__(self) -> str:
        return f"Episodes({len(self)} episodes, {self.parts.total} rows)"


def _read_only(array: Rows) -> Rows:
    view = array.view()
    view.flags.writeable = False
    return view


def _describe_cut(source: Episodes, origins: Rows, number: int) -> dict[str, Any]:
    return source.metadata(origins[number])


def cut_from(source: Episodes, origins: Rows, lengths: Rows) -> Episodes:
    """Episodes of these lengths, each cut from the one that `origins` gives, whose metadata it keeps."""
    return Episodes(lengths, functools.partial(_describe_cut, source, origins))


def _describe_joined(sources: list[Episodes], counts: Parts, number: int) -> dict[str, Any]:
    source = int(counts.find(np.array([number]))[0])
    return sources[source].metadata(number - counts.starts[source])


def joined(sources: list[Episodes]) -> Episodes:
    """The episodes of several sources, end to end."""
    describe = functools.partial(_describe_joined, sources, Parts([len(source) for source in sources]))
    return Episodes(np.concatenate([source.lengths for source in sources]), describe)
