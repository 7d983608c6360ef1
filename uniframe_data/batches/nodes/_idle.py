"""The steps at the start and the end of an episode in which nothing moves."""

from collections.abc import Iterable

import numpy as np

from uniframe_interface.arrays import Host, KeyPath, Pattern, describe_key, is_numeric, match_leaves
from uniframe_interface.backends import to_host

from ...common import Rows
from ._node import Node
from ._row_map import Runs
from ._subset import SubsetNode

_SAMPLED_EPISODES = 200
_SHORTEST_REST = 3  # Fewer steps alike are a turning point.
_SHARE_OF_RANGE = 0.01


def episode_numbers(node: Node, paths: list[KeyPath], episode: int) -> Host:
    """These keys of an episode side by side, as float64."""
    rows = node.episodes.parts.rows(episode)
    leaves = node.read(dict.fromkeys(paths, rows))
    return np.hstack([to_host(leaves[path]).reshape(len(rows), -1).astype(float) for path in paths])


def sampled_episodes(node: Node) -> Rows:
    """Some episodes from all over a dataset, which show its spread."""
    episodes = np.flatnonzero(node.episodes.lengths)
    return episodes[:: -(-len(episodes) // _SAMPLED_EPISODES) or 1]


def rest_tolerance(episodes: list[Host]) -> Host:
    """How far each dimension may stray and still be at rest: a little of its range, and less than a usual step."""
    values = np.nan_to_num(np.concatenate(episodes), posinf=0, neginf=0)
    steps = np.nan_to_num(np.concatenate([np.abs(np.diff(each, axis=0, prepend=each[:1])) for each in episodes]))
    ranges = np.ptp(np.quantile(values, [0.01, 0.99], 0), axis=0)
    usual_step = np.quantile(steps, 0.9, 0)
    is_only_noise = (ranges < 4 * usual_step) & (ranges < _SHARE_OF_RANGE * ranges.max())
    return np.where(is_only_noise, np.inf, np.minimum(_SHARE_OF_RANGE * ranges, usual_step / 2))


def _resting_steps(values: Host, tolerance: Host) -> int:
    is_resting = (np.abs(values - values[0]) <= tolerance).all(1)
    if is_resting.all():
        return len(values)
    count = int(is_resting.argmin())
    if count < _SHORTEST_REST:
        return 0
    # Velocities rest at zero. Of a position, the one that the motion begins or ends at is part of the motion.
    is_zero = (np.abs(values[0]) <= tolerance).mean() > 0.5
    return count if is_zero else count - 1


def moving_steps(values: Host, tolerance: Host) -> range:
    """An episode's steps without its motionless start and end. It is empty if nothing ever moves."""
    with np.errstate(invalid="ignore"):
        start = _resting_steps(values, tolerance)
        return range(start, max(start, len(values) - _resting_steps(values[::-1], tolerance)))


def without_idle(node: Node, keys: Pattern | Iterable[Pattern], tolerance: float | None) -> Node:
    paths = match_leaves(node.space.leaves, keys)
    for path in paths:
        if not is_numeric(node.space.leaves[path].dtype):
            raise ValueError(f"{describe_key(path)} holds no numbers, and so shows no motion")
    if tolerance is not None and not np.all(np.asarray(tolerance) >= 0):
        raise ValueError(f"a tolerance cannot be negative, got {tolerance}")
    episodes = np.flatnonzero(node.episodes.lengths)
    limit = np.asarray(tolerance)
    if tolerance is None and len(episodes):
        limit = rest_tolerance([episode_numbers(node, paths, episode) for episode in sampled_episodes(node)])
    moving = [moving_steps(episode_numbers(node, paths, episode), limit) for episode in episodes.tolist()]
    starts = np.array([steps.start for steps in moving], np.int64)
    lengths = np.array(list(map(len, moving)), np.int64)
    kept = episodes[lengths > 0]
    return SubsetNode(
        node, Runs(node.episodes, kept, node.episodes.starts[kept] + starts[lengths > 0], lengths[lengths > 0])
    )
