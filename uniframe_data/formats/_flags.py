"""Files whose episodes lie end to end, and end where a flag is set."""

import operator
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from uniframe_interface._dtypes import Host
from uniframe_interface._trees import KeyPath, match_leaves

from .._errors import UniframeError
from .._rows import Rows
from ._base import Contents, OpenRequest
from ._groups import Group, Medium, open_groups

_USUAL_FLAGS = (("terminals",), ("timeouts",))


def has_usual_flags(names: Sequence[str]) -> bool:
    return {"observations", "actions"} <= set(names) and any(flag[0] in names for flag in _USUAL_FLAGS)


def lengths_between(is_last: Host, limit: int | None = None) -> Rows:
    """The last row ends an episode too, and so does every `limit`-th row of one."""
    lengths = np.diff(np.append(np.flatnonzero(is_last[:-1]) + 1, len(is_last)), prepend=0)
    if limit is None:
        return lengths
    pieces = -(-lengths // limit)
    cut = np.full(pieces.sum(), limit)
    cut[np.cumsum(pieces) - 1] = lengths - (pieces - 1) * limit
    return cut


def open_flagged(request: OpenRequest, files: Sequence[Group | UniframeError], medium: Medium) -> Contents:
    named, limit = request.option("end_flags"), request.option("max_episode_steps")
    if limit is not None and operator.index(limit) < 1:
        raise ValueError(f"max_episode_steps must be 1 or more, got {limit}")
    lengths: list[int] = []
    for group in files:
        if isinstance(group, Group):
            flags: list[KeyPath] = [flag for flag in _USUAL_FLAGS if flag in group.arrays]
            flags = flags if named is None else match_leaves(group.arrays, named)
            group.length = min((group.rows_of(flag) or 0 for flag in flags), default=group.count_steps())
            is_last = np.zeros(group.length, bool)
            for flag in flags if group.length else ():
                values = medium.column([group.arrays[flag]], [group.length], 0).read(np.arange(group.length))
                is_last |= values.reshape(group.length, -1).any(1)
            lengths += lengths_between(is_last, limit).tolist() if group.length else []
            if named is None and limit is None and not {("timeouts",), ("next_observations",)} & set(group.arrays):
                request.note("there are no timeouts; if episodes had a time limit, pass it as max_episode_steps=")
    contents = open_groups(replace(request, episodes=None), range(len(files)), dict(enumerate(files)), medium)
    metadata = contents.describe_episode(0) if contents.describe_episode and len(files) == 1 else {}
    chosen = None if request.episodes is None and request.split is None else request.choose_episodes(len(lengths))
    # One more row in a file of many episodes is no observation after each episode's end.
    return Contents(contents.storage, lengths, metadata=metadata, chosen=chosen)
